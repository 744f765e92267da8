"""What each way in has to do, counted in the units that `rates` measures."""

import math
from collections import Counter
from typing import TypeAlias

from benchmarks.floors.rates import AES, FLOAT, MEMORY, MODULAR, products, reading_seconds
from secinfer.backends.base import Backend
from secinfer.backends.prediction import multiply_adds
from secinfer.ops.methods import choose_method
from secinfer.ops.ring import ring_for
from secinfer.plan.program import Add, Gather, Linear, MatrixProduct, Plan, Product, Step

Needs: TypeAlias = Counter[str]

WEIGHTS = "reading weights"  # in bytes


def floor_terms(needs: Needs, rates: dict[str, float]) -> dict[str, float]:
    """Seconds. Weights are read while they are multiplied, so only the slower of the two counts."""
    terms = {unit: count / rates[unit] for unit, count in needs.items() if unit != WEIGHTS}
    multiplying = [unit for unit in terms if unit.endswith("-bit products")]
    if (reading := reading_seconds(needs[WEIGHTS])) > sum(terms[unit] for unit in multiplying):
        terms = {WEIGHTS: reading, **{unit: terms[unit] for unit in terms if unit not in multiplying}}
    return terms


def running(backend: Backend, plan: Plan, samples: int, transport: str, phase: str | None = None) -> Needs:
    """A whole call, or only the "offline" or the "online" phase of prepared samples."""
    needs: Needs = Counter()
    for row in backend.predict(plan, samples, prepared=phase is not None).rows:
        for count in (getattr(row, phase),) if phase else (row.offline, row.online):
            for bits in 8, 32, 64:
                share = _needed_share(plan.steps[row.place], bits) if row.place >= 0 else 1
                needs[products(bits)] += round(share * getattr(count, f"multiply_adds_{bits}"))
            needs.update({MODULAR: count.modular_products, AES: count.aes_blocks, transport: count.bytes})
    needs[WEIGHTS] = _weight_bytes(plan) * (1 if phase else len(backend.servers))
    return needs


def dealing(backend: Backend, plan: Plan) -> Needs:
    return Counter({MEMORY: _weight_bytes(plan) * len(backend.servers)})


def simulating(plan: Plan, samples: int) -> Needs:
    needs: Needs = Counter()
    for step in plan.steps:
        word_bytes = ring_for(step.signed_bits).itemsize
        if isinstance(step, Linear):
            widths = step.signed_bits, plan.steps[step.sources[0]].signed_bits, step.weight_bits
            method = choose_method(step.geometry, word_bytes, *widths)
            needs[products(8 * word_bytes, narrow=method.narrow)] += samples * method.products
            needs[WEIGHTS] += math.prod(step.geometry.weight_shape) * word_bytes >> method.narrow
        elif isinstance(step, Product | MatrixProduct):
            narrow = all(plan.steps[source].signed_bits <= 4 * word_bytes for source in step.sources)
            needs[products(8 * word_bytes, narrow=narrow)] += samples * multiply_adds(step)
        elif not isinstance(step, Add | Gather):  # those could be fused with a neighbour
            needs[MEMORY] += samples * step.size * word_bytes
    return needs


def calibrating(plan: Plan, samples: int) -> Needs:
    """A pass in floats and one in integers."""
    floats = sum(multiply_adds(step) * _needed_share(step) for step in plan.steps)
    return simulating(plan, samples) + Counter({FLOAT: round(samples * floats)})


def _needed_share(step: Step, word_bits: int | None = None) -> float:
    """Of the step's nominal multiply-adds. Only the rings' words have Winograd's method."""
    if not isinstance(step, Linear):
        return 1
    g = step.geometry
    if word_bits in (32, 64):
        return choose_method(g, word_bits // 8, step.bits).products / g.multiply_adds
    return g.taps_inside / (g.out_height * g.out_width * math.prod(g.kernel))


def _weight_bytes(plan: Plan) -> int:
    linear = (step for step in plan.steps if isinstance(step, Linear))
    return sum(math.prod(step.geometry.weight_shape) * ring_for(step.bits).itemsize for step in linear)
