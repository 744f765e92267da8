"""Every backend and way in, on models large, small and odd, beside the least time that this machine allows.

python -m benchmarks.floors [PATTERN ...]

A row runs if any regular expression is found in its name, which reads like "VGG-16 / trio / call:16".

A row's floor is the work that its method needs, over the best rates that the machine shows in the same run.
All parties share the cores, so the terms add up:

- Products, at the rate for their word. Taps that meet padding do not count, nor do those that
  Winograd's method saves. Reading the weights once takes their place if that is slower. Tabula's encrypted
  layers count their modular products.
- AES blocks.
- Bytes sent, at the rate of a copy in memory, or of TLS on loopback with both its ends.

Nothing is allowed for Python, for rounds, or for the additions and logic gates between those, so a tiny
model is always far from its floor. `simulate` needs one party's products, in the narrowest word that the
proven widths allow, and to write each activation once. `compile` and `report` need one float pass and one
such integer pass over their data. A first call must also hand out the weights' shares.

"Not ours" is one torch.export, and for a command the start of Python and torch. It is taken off the time,
and is no part of the floor. Each model has a fresh process. A time is the best of 3 to 21 runs, but compile,
a first call and a command run once.
"""

import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks.floors.cases import CASES
from benchmarks.floors.rates import measure_rates
from benchmarks.floors.subject import Timing, time_model
from benchmarks.floors.work import floor_terms
from benchmarks.table import Table

_WORST = 10


class Row(NamedTuple):
    distance: float
    real: bool
    cells: dict[str, object]


def chosen(model: str, patterns: list[str]) -> dict[str, list[str]]:
    """For each setting, the ways in to time."""
    ways = {
        setting: [
            way
            for way in listed.split()
            if any(re.search(pattern, f"{model} / {setting} / {way}") for pattern in patterns)
        ]
        for setting, listed in CASES[model].rows.items()
    }
    return {setting: listed for setting, listed in ways.items() if listed}


def describe(model: str, setting: str, way: str, timing: Timing, rates: dict[str, float]) -> Row:
    terms = floor_terms(timing.needs, rates)
    floor, (rule, largest) = sum(terms.values()), max(terms.items(), key=lambda term: term[1])
    distance = (timing.seconds - timing.not_ours) / floor
    cells: dict[str, object] = {
        "model": model,
        "real": "yes" if CASES[model].real else "",
        "setting": setting,
        "way in": way,
        "ms": _figure(timing.seconds * 1e3),
        "not ours": _figure(timing.not_ours * 1e3) if timing.not_ours else "",
        "floor": _figure(floor * 1e3),
        "distance": f"{_figure(distance)}x",
        "most of the floor": f"{rule}, {largest / floor:.0%}",
    }
    return Row(distance, CASES[model].real, cells)


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 1 else f"{number:.2g}"


def main(patterns: list[str]) -> None:
    if not (jobs := {model: ways for model in CASES if (ways := chosen(model, patterns))}):
        raise SystemExit(f"No row matches. The models are {', '.join(CASES)}.")
    rates, rows = measure_rates(), []
    table = Table()
    for unit, rate in rates.items():
        table.row({"work": unit, "billions a second": _figure(rate / 1e9)})
    print()
    table, forks = Table(), multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["benchmarks.floors.subject", "torch._dynamo"])
    for model, ways in jobs.items():
        with ProcessPoolExecutor(1, forks) as process:
            timings = process.submit(time_model, model, ways).result()
        for (setting, way), timing in timings.items():
            rows.append(describe(model, setting, way, timing, rates))
            table.row(rows[-1].cells)
    for real, title in (True, "real models"), (False, "other models"):
        if ranked := sorted((row for row in rows if row.real == real), key=lambda row: -row.distance):
            print(f"\nThe worst of {len(ranked)} rows on {title}:\n")
            table = Table()
            for row in ranked[:_WORST]:
                table.row(row.cells)


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
