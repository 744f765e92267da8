"""What each way in has to do, counted in the units that `rates` measures."""

import math
from collections import Counter
from typing import TypeAlias

from benchmarks.floors.rates import AES, FLOAT, MEMORY, MODULAR, products, reading_seconds
from secinfer.backends.base import Backend
from secinfer.backends.prediction import multiply_adds
from secinfer.ops.ring import ring_for, suits_winograd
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
        share = _needed_share(plan.steps[row.place]) if row.place >= 0 else 1
        for count in (getattr(row, phase),) if phase else (row.offline, row.online):
            for bits in 8, 32, 64:
                needs[products(bits)] += round(share * getattr(count, f"multiply_adds_{bits}"))
            needs.update({MODULAR: count.modular_products, AES: count.aes_blocks, transport: count.bytes})
    needs[WEIGHTS] = _weight_bytes(plan) * (1 if phase else len(backend.servers))
    return needs


def dealing(backend: Backend, plan: Plan) -> Needs:
    return Counter({MEMORY: _weight_bytes(plan) * len(backend.servers)})


def simulating(plan: Plan, samples: int) -> Needs:
    needs: Needs = Counter()
    for step in plan.steps:
        word_bytes = ring_for(step.bits).itemsize
        needs[products(8 * word_bytes)] += samples * _products(step)
        if not isinstance(step, Linear | Add | Gather | Product | MatrixProduct):  # those could be fused
            needs[MEMORY] += samples * step.size * word_bytes
    needs[WEIGHTS] = _weight_bytes(plan)
    return needs


def calibrating(plan: Plan, samples: int) -> Needs:
    """A pass in floats and one in integers."""
    return simulating(plan, samples) + Counter({FLOAT: samples * sum(map(_products, plan.steps))})


def _products(step: Step) -> int:
    return round(multiply_adds(step) * _needed_share(step))


def _needed_share(step: Step) -> float:
    """Of the step's nominal multiply-adds."""
    if not isinstance(step, Linear):
        return 1
    g = step.geometry
    axes = zip(
        (g.height, g.width),
        (g.out_height, g.out_width),
        g.kernel,
        g.stride,
        g.padding,
        g.dilation,
        strict=True,
    )
    inside = math.prod(
        sum(
            0 <= at * stride + tap * dilation - padding < size for at in range(outputs) for tap in range(taps)
        )
        / (outputs * taps)
        for size, outputs, taps, stride, padding, dilation in axes
    )
    return min(inside, 16 / 36) if suits_winograd(g) else inside


def _weight_bytes(plan: Plan) -> int:
    linear = (step for step in plan.steps if isinstance(step, Linear))
    return sum(math.prod(step.geometry.weight_shape) * ring_for(step.bits).itemsize for step in linear)
