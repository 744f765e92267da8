"""Residue wires: the conversions beside ABLE's, each gadget's cost, and Dash's models with realization="crt".

python -m benchmarks.residues [conversions gadgets A D F]
"""

import statistics
import sys

import torch

import secinfer
from benchmarks.garbled import PEERS, prepared_row
from benchmarks.table import Table
from benchmarks.timing import peer_scale, timings
from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base, base_for, first_primes
from secinfer.backends.garbled.residues.labels import draw_offsets
from secinfer.backends.garbled.residues.program import ResidueProgram
from secinfer.backends.garbled.residues.steps import Gives, Held
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.ops import residues
from secinfer.ops.garbling import TABLE_TILE, GateCall, Labels

ELEMENTS = 2000

ABLE_CIPHERTEXTS = {4: (275, 8), 8: (937, 24), 16: (2582, 80), 32: (9322, 288), 64: (32377, 960)}
"""The optimised columns of its Table 1: residues to bits, and bits to residues."""

ABLE_MICROSECONDS = ((433, 224), (65, 32))
"""To garble and to evaluate the same two at 16 bits, on one thread."""


def microseconds(program: ResidueProgram, base: Base, wires: int) -> tuple[float, float]:
    """To garble and to evaluate one element, on one thread, from uniform labels."""
    generator = Generator(fresh_seed())
    offsets = draw_offsets(generator, generator.uniform([2], torch.int64) | 1)
    moduli = torch.tensor([[p] for p, span in base.spans.items() for _ in range(span.start, span.stop)] * 2)
    digits = generator.uniform([len(moduli), ELEMENTS], torch.int32) % moduli.view(-1, 1).int()
    source = Labels(None, generator.uniform([wires, ELEMENTS, 2], torch.int64), digits.to(torch.uint8))
    result = Labels(
        wires=torch.empty(program.wires, ELEMENTS, 2, dtype=torch.int64),
        residues=torch.empty(program.base.digits, ELEMENTS, dtype=torch.uint8),
    )
    table = torch.empty(ELEMENTS // TABLE_TILE, program.rows, TABLE_TILE, 2, dtype=torch.int64)
    index = torch.stack([torch.arange(ELEMENTS), torch.arange(ELEMENTS).flip(0)]).int()
    call = GateCall(program.gates, generator.round_keys, 0, table, 0, ELEMENTS, index)
    garbling = timings(lambda: residues.garble(offsets, program.functions, call, source, result), 9)
    evaluating = timings(lambda: residues.evaluate(program.functions, call, source, result), 9)
    return statistics.median(garbling) / ELEMENTS * 1e6, statistics.median(evaluating) / ELEMENTS * 1e6


def conversions(scale: float) -> None:
    table = Table()
    for bits, ables in ABLE_CIPHERTEXTS.items():
        base = base_for(bits)
        programs = {
            "residues to bits": steps.convert(Held(bits, False, base), Gives(wires=True)),
            "bits to residues": steps.convert(Held(bits, False, low=bits), Gives(base)),
        }
        for (name, program), theirs, their_times in zip(
            programs.items(), ables, ABLE_MICROSECONDS, strict=True
        ):
            times = microseconds(program, base, bits)
            ratios = [peer / ours for peer, ours in zip(their_times, times, strict=True)]
            speed_ups = ", ".join(f"{ratio * scale:.0f}x ({ratio:.0f}x)" for ratio in ratios)
            table.row(
                {
                    "conversion": name,
                    "bits": bits,
                    "ciphertexts": program.cost.ciphertexts,
                    "ABLE's": theirs,
                    "rows of 16 bytes": program.rows,
                    "garbling µs": f"{times[0]:.2f}",
                    "evaluating µs": f"{times[1]:.2f}",
                    "speed-ups, scaled (unscaled)": speed_ups if bits == 16 else "",
                }
            )


def gadgets() -> None:
    base, odd, table = first_primes(8), base_for(23, low=5), Table()
    held, beside = Held(23, True, base), Held(23, True, odd, low=5)
    for name, program in {
        "product": steps.product(base),
        "cube": steps.power(base, 3),
        "select": steps.select(base),
        "sign": steps.sign(base),
        "sign, 99% accurate": steps.sign(base, 0.99),
        "sign activation": steps.sign_activation(base),
        "ReLU": steps.relu(base),
        "larger of two": steps.largest(held._replace(bits=22), 2, Gives(base)),
        "scaling by 2": steps.halve(base),
        "scaling by 32": steps.scale(base, 5),
        "rescale by 32 through bits, with ReLU and range check": steps.rescale(
            held, 23, 5, 14, True, Gives(base)
        ),
        "the same in one step": steps.rescale(beside, 23, 5, 14, True, Gives(odd)),
    }.items():
        garbling, evaluating = microseconds(program, odd if program.base == odd else base, 5)
        table.row(
            {
                "gadget": name,
                "rows": program.rows,
                "garbling µs": f"{garbling:.2f}",
                "evaluating µs": f"{evaluating:.2f}",
            }
        )


def main(names: list[str]) -> None:
    scale, threads, models = peer_scale(), torch.get_num_threads(), Table()
    torch.set_num_threads(1)
    if "conversions" in names:
        conversions(scale)
        print()
    if "gadgets" in names:
        gadgets()
        print()
    torch.set_num_threads(threads)
    for name in names:
        if name in PEERS:
            models.row(prepared_row(name, scale, secinfer.Garbled(realization="crt")))


if __name__ == "__main__":
    main(sys.argv[1:] or ["conversions", "gadgets", *PEERS])
