"""ABLE's case study (Mo and Reagen, Tables 2 to 4), and `realization="auto"` beside the forced realizations.

python -m benchmarks.able [case-study auto]
"""

import math
import statistics
import time
from typing import Any

import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.dash_models import dash_model, input_shape
from benchmarks.parts import run_parts
from benchmarks.table import Table
from secinfer import Garbled
from secinfer.backends.garbled.residues.base import base_for
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.garbling import Estimate, IntegerCircuit, Integers, predict, select, to_bits, to_residues
from secinfer.runtime import Session

SIDE, KERNEL, FILTERS = 28, 3, 32
OUTPUTS = (SIDE - KERNEL + 1) ** 2 * FILTERS
ROWS = 2  # of the output that one circuit gives, so that its tables fit in memory
WIDTHS = (4, 8, 16, 32)
MOST_TABLE_BYTES = 4e9

_WINDOWS = torch.arange((ROWS + KERNEL - 1) * SIDE).view(-1, SIDE).unfold(0, KERNEL, 1).unfold(1, KERNEL, 1)
WINDOWS = _WINDOWS.reshape(-1, KERNEL**2)


def relu(y: Any) -> Any:
    return select(y >= 0, y, 0)


def polynomial(y: Any) -> Any:
    """Table 2's counts: 54 constant powers, 57 constant products, 57 sums and one product."""
    total = sum((y**k * (k + 1) for k in range(2, 56)), start=y * 2) + 1
    return total * (y * 3 + 5) * 7 + 11


def run_layer(variant: str, bits: int, secret_weights: bool) -> Estimate:
    """The whole layer, a few rows at a time, with its results checked. Each part counts as the median."""
    weights = torch.randint(-(1 << bits - 1), 1 << bits - 1, (FILTERS, KERNEL**2))
    image = torch.zeros(SIDE, SIDE, dtype=torch.int64)
    image[::KERNEL, ::KERNEL] = 1  # one pixel in each window, so that no result leaves its bits
    modulus = base_for(bits).product

    def convolve(x: Any, w: Any = None) -> Any:
        windows = x.reshape(-1)[WINDOWS]
        return windows @ weights.T if w is None else (windows[:, None] * w).sum(-1)

    def in_residues(*inputs: Any) -> Any:
        return convolve(*map(to_residues, inputs))

    def corners(x: Any) -> Any:
        return x.reshape(-1)[WINDOWS[:, :1].expand(-1, FILTERS)]

    def few(y: Any) -> Any:
        """Outputs are bits. So a layer that ends in residues is computed in full, but gives only these."""
        return y[torch.arange(16) * 3, torch.arange(16) * 2]

    # Each with its result in the clear, which is modulo the base's product if it ends in residues.
    function, expected = {
        "pure Boolean": (lambda *x: relu(convolve(*x)), lambda x: convolve(x).relu()),
        "full convert": (
            lambda *x: few(to_residues(relu(to_bits(in_residues(*x), bits)))),
            lambda x: few(convolve(x).relu()) % modulus,
        ),
        "smart convert": (lambda *x: relu(to_bits(in_residues(*x), bits)), lambda x: convolve(x).relu()),
        "pure arithmetic": (
            lambda *x: few(polynomial(in_residues(*x))),
            lambda x: torch.tensor([polynomial(y) % modulus for y in few(convolve(x)).tolist()]),
        ),
        "Boolean convolution": (convolve, convolve),
        "residue convolution": (lambda *x: few(in_residues(*x)), lambda x: few(convolve(x)) % modulus),
        "decomposition": (lambda x, *_: to_bits(corners(to_residues(x))), corners),
    }[variant]
    secrets = [weights] * secret_weights
    inputs = [Integers(shape, bits) for shape in [(ROWS + KERNEL - 1, SIDE), *(w.shape for w in secrets)]]
    circuit, costs = IntegerCircuit(function, *inputs, wrap=True), []
    for piece in image.unfold(0, ROWS + KERNEL - 1, ROWS).mT:
        began = time.perf_counter()
        tables, input_owner, result_owner = circuit.garble()
        garbled, labels = time.perf_counter(), input_owner.encode(piece, *secrets)
        encoded, answer = time.perf_counter(), circuit.evaluate(tables, labels)
        costs.append((tables.rows.nbytes, garbled - began, time.perf_counter() - encoded))
        y = result_owner.decode(answer)
        assert torch.equal(y % modulus if y.dim() == 1 else y, expected(piece))
        assert tables.rows.nbytes == predict(circuit).total.size
    return Estimate(*(len(costs) * statistics.median(column) for column in zip(*costs, strict=True)))


def case_study() -> None:
    layer = Table()
    layer.row(
        {"outputs and ReLUs": f"{OUTPUTS:,}", "products": f"{OUTPUTS * 9:,}", "sums": f"{OUTPUTS * 8:,}"}
    )
    realizations = ["pure Boolean", "full convert", "smart convert", "pure arithmetic"]
    units = {"size": ("tables MB", 1e-6), "garbling": ("garbling ms", 1e3), "online": ("evaluation ms", 1e3)}
    for secret in True, False:
        variants = [*realizations, "Boolean convolution", "residue convolution", "decomposition"]
        costs = {(name, bits): run_layer(name, bits, secret) for name in variants for bits in WIDTHS}
        print(f"\nWith {'secret' if secret else 'public'} weights:\n")
        table = Table()
        for measure, (unit, scale) in units.items():
            of = {key: getattr(cost, measure) * scale for key, cost in costs.items()}
            for name in realizations:
                cells = {f"{bits} bits": f"{of[name, bits]:,.0f}" for bits in WIDTHS}
                table.row({"cost": unit, "realization": name, **cells})
            covered = {}
            for bits in WIDTHS:
                saving = max(of["Boolean convolution", bits] - of["residue convolution", bits], 0)
                covered[f"{bits} bits"] = f"{OUTPUTS * saving / of['decomposition', bits]:,.0f}"
            table.row({"cost": unit, "realization": "decompositions covered", **covered})


class Gated(nn.Module):
    """Two gated layers and a square, which are three products of secrets."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, size) for size in (128, 128, 64, 10))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:2]:
            value, gate = layer(x).chunk(2, dim=-1)
            x = value * gate
        x = self.layers[2](x)
        return self.layers[3](x * x)


def run_model(backend: Garbled, secure: Any, x: Tensor) -> Estimate:
    """Medians of a prepared sample over links in memory, which also count the tables."""
    _, program = secure.latest_plan()
    inputs, predicted = program.encoding.encode([x.flatten(1)]), predict(secure, backend).total
    if predicted.size > MOST_TABLE_BYTES:
        return Estimate(predicted.size, math.inf, math.inf)
    session, costs = Session(backend), []
    for _ in range(max(4, min(41, int(0.5 / (predicted.garbling + predicted.online))))):
        offline = session.prepare(program.plan, program.weights, 1)
        result, run = session.run(program.plan, program.weights, inputs)
        costs.append((offline.seconds, run.online.seconds))
    session.close()
    assert all(map(torch.equal, result.outputs, program.simulator(inputs).outputs))
    assert offline.bytes - SEED_BYTES == predicted.size
    return Estimate(predicted.size, *map(statistics.median, zip(*costs[1:], strict=True)))


def auto() -> None:
    subjects = {
        "ABLE's layer": (nn.Sequential(nn.Conv2d(1, FILTERS, KERNEL), nn.ReLU()), (1, SIDE, SIDE)),
        **{name: (dash_model(name), input_shape(name)) for name in "ADF"},
        "gated": (Gated(), (32, 64)),
    }
    table, units = Table(), {"online": ("ms", 1e3), "garbling": ("ms", 1e3), "size": ("MB", 1e-6)}
    for name, (model, shape) in subjects.items():
        calibration, x = torch.randn(65, *shape).split(64)
        secure = secinfer.compile(models.kaiming(model), calibration, backend="garbled")
        plan, measured = secure.latest_plan()[1].plan, {}
        for objective, (unit, scale) in units.items():
            figures = {}
            for realization in "ring", "crt", "boolean", "auto":
                backend = Garbled(realization, objective)
                # Equal choices are one circuit, which is timed once.
                if (choice := tuple(backend.planned(plan).choice)) not in measured:
                    measured[choice] = run_model(backend, secure, x)
                figures[realization] = getattr(measured[choice], objective) * scale
            best = min(figure for realization, figure in figures.items() if realization != "auto")
            table.row(
                {"model": name, "objective": f"{objective}, {unit}"}
                | {
                    key: f"{figure:,.1f}" if figure < math.inf else "not run"
                    for key, figure in figures.items()
                }
                | {"auto over the best": f"{figures['auto'] / best:.2f}"}
                | {"auto, predicted": f"{getattr(predict(secure, backend).total, objective) * scale:,.1f}"}
            )


if __name__ == "__main__":
    torch.manual_seed(0)
    run_parts(case_study, auto)
