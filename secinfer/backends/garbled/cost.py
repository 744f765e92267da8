"""Predicts a piece's traffic, work, material and memory, from the circuit alone."""

from collections import Counter, defaultdict

from secinfer.backends.base import CLIENT
from secinfer.backends.footprint import MAPPED_BYTES, START_BYTES
from secinfer.backends.garbled.circuit import Circuit, wire_bytes
from secinfer.backends.garbled.parties import EVALUATOR
from secinfer.backends.garbled.tables import PARTS_AHEAD, RECEIPT_BYTES, STREAM_BYTES, bundles, part_starts
from secinfer.backends.garbled.work import Work
from secinfer.backends.ledger import Ledger, Transfer
from secinfer.backends.prediction import Count, Memory, Place, multiply_adds
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS, SEED_BYTES
from secinfer.net.meter import BEGIN, END
from secinfer.plan.program import Plan

_PARTIES = (CLIENT, EVALUATOR)
_RINGS = {Work.PRODUCT_32: 4, Work.PRODUCT_64: 8}
_LOADING = 1  # copies of the largest layer that a side makes on the way to its layout
_GAPS = (0.2, 0.3)  # of the labels that pass, for one sample and for several
_MOST_GAPS = (1.2, 2.4)  # of the most that are alive, likewise


def material(circuit: Circuit) -> dict[Place, dict[str, int]]:
    """As `GarbledClient.prepare` keeps it, and `GarbledServer.prepare`."""
    stored = defaultdict(dict, {at: {EVALUATOR: size} for at, size in circuit.step_bytes.items()})
    for at, x in enumerate(circuit.inputs):
        stored[at][CLIENT] = wire_bytes(x.size, x.number.bits)
    stored[BEGIN] = {CLIENT: SEED_BYTES + LABEL_BYTES, EVALUATOR: SEED_BYTES}
    stored[END][CLIENT] = wire_bytes(circuit.output_wires, 2)
    return dict(stored)


def memory(circuit: Circuit, samples: int, *, prepared: bool) -> Memory:
    largest = max((stage.loaded_bytes for stage, _, _ in circuit.instructions), default=0)
    # The labels of zero and of the input, and the stack of those that travels; and likewise for the output.
    ends = samples * wire_bytes(circuit.input_wires + circuit.output_wires, 3)
    stream = 0 if prepared else min(STREAM_BYTES, samples * circuit.table_bytes)
    live = circuit.live_bytes()
    # Labels of many sizes come and go, and leave gaps in the heap. The largest have pages of their own.
    passing = sum(size for size in circuit.slot_bytes if size < MAPPED_BYTES)
    most = max(live.values(), default=0)
    gaps = min(_GAPS[samples > 1] * max(0, passing - 2 * most), _MOST_GAPS[samples > 1] * most)
    working = {at: ends + stream + round(2 * (size + gaps)) for at, size in live.items()}
    held = START_BYTES + 2 * (circuit.loaded_bytes() + _LOADING * largest)
    return Memory(round(held), {BEGIN: ends, **working})


def inferring(plan: Plan, circuit: Circuit, samples: int, *, prepared: bool) -> Ledger:
    """As `GarbledClient.infer`."""
    ledger = Ledger(_PARTIES) if prepared else _streaming(plan, circuit, samples)
    for ledger.place, x in enumerate(circuit.inputs):
        ledger.round([Transfer(CLIENT, EVALUATOR, samples * wire_bytes(x.size, x.number.bits), False)])
    _walk(ledger, plan, circuit, samples, garbling=False)
    ledger.place = END
    ledger.round([Transfer(EVALUATOR, CLIENT, samples * wire_bytes(circuit.output_wires, 1), False)])
    return ledger


def preparing(plan: Plan, circuit: Circuit, samples: int) -> Ledger:
    """As `GarbledClient.prepare`."""
    ledger = Ledger(_PARTIES)
    ledger.round([Transfer(CLIENT, EVALUATOR, samples * SEED_BYTES, True)])
    for ledger.place, size in circuit.step_bytes.items():
        ledger.count(Transfer(CLIENT, EVALUATOR, samples * size, True))
    _walk(ledger, plan, circuit, samples, garbling=True)
    return ledger


def _streaming(plan: Plan, circuit: Circuit, samples: int) -> Ledger:
    """The same keys and tables, in parts. One trip there and back serves `PARTS_AHEAD` of them."""
    ledger, parts, sent = preparing(plan, circuit, samples), Counter[Place](), 0
    parts[END] = len(bundled := bundles(circuit, samples))
    for layer in () if bundled else circuit.layers:
        parts[layer.step] += samples * len(part_starts(layer))
    for at, count in parts.items():
        trip, ledger.place = Ledger(_PARTIES, at), at
        trip.round([Transfer(CLIENT, EVALUATOR, 0, True)])
        trip.round([Transfer(EVALUATOR, CLIENT, 0, True)])
        ledger.then(trip, -sent // PARTS_AHEAD - -(sent + count) // PARTS_AHEAD)
        ledger.count(Transfer(EVALUATOR, CLIENT, count * RECEIPT_BYTES, True))
        sent += count
    return ledger


def _walk(ledger: Ledger, plan: Plan, circuit: Circuit, samples: int, *, garbling: bool) -> None:
    """One side's work. Both sides apply the weights to their labels."""
    for layer in circuit.layers:
        ledger.place, (garbler, evaluator) = layer.step, layer.aes_blocks
        ledger.add(Count(aes_blocks=samples * (garbler if garbling else evaluator)), offline=garbling)
    for at, instruction in zip(circuit.steps(), circuit.instructions, strict=True):
        ledger.place, work = at, instruction.stage.work
        ledger.add(Count(multiply_adds_8=samples * work.get(Work.RESIDUE_PRODUCT, 0)), offline=garbling)
        for unit in _RINGS.keys() & work.keys():
            products = samples * LABEL_DIGITS * multiply_adds(plan.steps[at])
            ledger.add(Count.of_multiply_adds(products, _RINGS[unit]), offline=garbling)
