"""Times each unit of work on one of this machine's cores, by garbling and evaluating one small circuit."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.garbled import boolean, crt, gadgets, ring
from secinfer.backends.garbled.circuit import Builder, Run, Side
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.forms import BIT, Form, Number
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.program import Tracer
from secinfer.backends.garbled.residues.base import base_for
from secinfer.backends.garbled.tables import StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.backends.garbled.work import Work
from secinfer.crypto.generator import fresh_seed
from secinfer.ops.geometry import Geometry
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Add, Linear

SECOND = 10**15
"""Times are whole femtoseconds."""

_REPEATS = 4
_DENSE = Linear((0,), 8 * 64, 16, True, "", Geometry.dense(8, 64, 64), "weight", None, norm_bits=7)
_SUM = Add((0, 0), _DENSE.size, 16, True, "", (1, 1), None, 0)


class Rates(NamedTuple):
    """The time of each unit, in the order of `Work`."""

    garbler: Sequence[int]
    evaluator: Sequence[int]


@cache
def measured() -> Rates:
    """It runs once in a process, in a thread of its own, so that the caller's settings stay as they are."""
    with ThreadPoolExecutor(1, initializer=limit_own_threads, initargs=(1,)) as pool:
        return pool.submit(_measure).result()


def _probes(builder: Builder) -> Iterator[Work]:
    """Adds a stage that is mostly the unit that it then names. Any other work in it has been named before."""
    byte, size = Number(8, signed=True), _DENSE.size
    x, few = builder.input(size, Number(16, signed=True)), builder.input(1, BIT)
    some = builder.input(128, x.number)
    for _ in range(3):  # the first calls find the caches cold
        builder.gates(gadgets.weighted_sum(((1, BIT),), 1), few.size, BIT, wires=few.wires)
    yield Work.STAGE
    builder.gates(gadgets.weighted_sum(((1, x.number),), 16), size, x.number, wires=x.wires)
    yield Work.MOVED_WIRE
    tracer = Tracer()
    a, b = tracer.load(2)
    for _ in range(256):
        a, b = a ^ b, a
    tracer.store([a])
    builder.gates(tracer.finish(), size, BIT, wires=x.wires)
    yield Work.FREE_GATE
    builder.gates(gadgets.product(byte, byte, 16), size, x.number, wires=x.wires)
    yield Work.AND_GATE
    ring.compose(builder, x, planes=1)
    yield Work.RING_LABEL
    narrow = ring.compose(builder, x, planes=16)
    yield Work.RING_ROW
    ring.free_step(builder, _SUM, [narrow, narrow], planes=16)
    yield Work.MOVED_BYTE
    ring.free_step(builder, _DENSE, [narrow], planes=16)
    yield Work.PRODUCT_32
    wide = ring.free_step(builder, _SUM, [narrow, narrow], planes=64)
    ring.free_step(builder, _DENSE, [wide], planes=64)
    yield Work.PRODUCT_64
    base = base_for(16)
    residues = crt.compose(builder, x, base)
    crt.free_step(builder, _SUM, [residues, residues], base)
    yield Work.RESIDUE_BYTE
    crt.free_step(builder, _DENSE, [residues], base)
    yield Work.RESIDUE_PRODUCT
    crt.not_negative(builder, crt.compose(builder, some, base), Form(base=base))
    yield from (Work.RESIDUE_GARBLING, Work.RESIDUE_EVALUATION)


def _measure() -> Rates:
    builder = Builder()
    probes = {unit: len(builder.instructions) - 1 for unit in _probes(builder)}
    circuit = boolean.finish(builder, builder.inputs[1:2])
    network = Network(circuit, {_DENSE.weight: torch.ones(_DENSE.geometry.weight_shape, dtype=torch.int16)})
    fastest: dict[tuple[type, int], float] = {}

    def timed(at: int, run: Run) -> Run:
        def run_timed(side: Side, *sources: Tensor) -> Sequence[Tensor]:
            began, results = time.perf_counter(), run(side, *sources)
            seconds = time.perf_counter() - began
            fastest[type(side), at] = min(seconds, fastest.get((type(side), at), math.inf))
            return results

        return run_timed

    network.runs = [timed(at, run) for at, run in enumerate(network.runs)]
    tables = StoredTables.empty(circuit)
    for _ in range(_REPEATS):
        garbling = Garbling(network, {}, fresh_seed())
        garbling.garble(tables)
        labels = garbling.encoder.encode([torch.zeros(x.size, dtype=torch.int64) for x in circuit.inputs])
        Evaluation(network, garbling.key).outputs(labels, tables)

    def solve(side: type, others: Work) -> tuple[int, ...]:
        rates = dict.fromkeys(Work, 0)
        for unit, at in probes.items():
            if unit is others:
                continue
            work, whole = {**circuit.instructions[at].stage.work, Work.STAGE: 1}, fastest[side, at] * SECOND
            rest = whole - sum(count * rates[other] for other, count in work.items())
            rates[unit] = math.ceil(max(rest, whole / 4) / work[unit])  # noise must not make a unit free
        return tuple(rates.values())

    return Rates(
        solve(Garbling, others=Work.RESIDUE_EVALUATION), solve(Evaluation, others=Work.RESIDUE_GARBLING)
    )
