"""Shares an error budget among a plan's roundings, so that the plan costs least.

Starting coarse, it keeps giving one more bit to the rounding that removes the most error for its cost. A
bit costs traffic at every accumulator that it widens, and much more if that leaves the 32-bit ring.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from secinfer.plan.program import Add, Input, Linear, Rescale
from secinfer.quant.lower import Target
from secinfer.quant.quantized import Quantized
from secinfer.quant.scales import Site, exponent_for

# Costs are in units of one more bit in one accumulator, which is about a nanosecond of all parties' time.
_KEPT_BIT = 0.5
_WIDE_ELEMENT = 15.0
_WIDE_MULTIPLY_ADD = 0.2

_UNSEEN_BITS = 6  # for the gap between a declared range and typical values


class _Path(NamedTuple):
    """The roundings whose units multiply in one term of a sum, which is `slack` bits coarser than the sum."""

    roundings: tuple[int, ...]
    slack: float


@dataclass(frozen=True)
class _Accumulator:
    size: int
    width: int
    paths: list[_Path]
    multiply_adds: int

    def cost(self, extra: Sequence[int], target: Target) -> float:
        """When each rounding has that many more bits than in the plan that this was read from."""
        width = self.width + max(sum(extra[r] for r in path.roundings) - path.slack for path in self.paths)
        wide = self.size * _WIDE_ELEMENT + self.multiply_adds * _WIDE_MULTIPLY_ADD
        return (
            self.size * width
            + wide * (width > target.cheap_bits)
            + 1e6 * wide * max(0, width - target.widest)
        )


class Allocator:
    def __init__(self, draft: Quantized, gains: Sequence[float], target: Target) -> None:
        self._roundings, self._gains, self._target = draft.roundings, gains, target
        self._drafted = [math.ceil(-math.log2(rounding.unit) - 1e-9) for rounding in draft.roundings]
        accumulators = _read_accumulators(draft)
        self._widened: list[list[_Accumulator]] = [[] for _ in gains]
        self._neighbours: list[set[int]] = [{r} for r in range(len(gains))]
        for accumulator in accumulators:
            involved = {r for path in accumulator.paths for r in path.roundings}
            for r in involved:
                self._widened[r].append(accumulator)
                self._neighbours[r] |= involved
        steps = draft.plan.steps
        self._own_cost = [
            steps[r.step].size * _KEPT_BIT if r.site.kind == "value" else 1 for r in draft.roundings
        ]

    def allocate(self, error: float) -> dict[Site, int]:
        """Each site's exponent, for about that relative error."""
        count = range(len(self._gains))
        extra = [self._coarsest(r, error) - self._drafted[r] for r in count]
        variances = [self._gains[r] * 4.0 ** -(self._drafted[r] + extra[r]) for r in count]
        worth = [variances[r] / self._bit_cost(r, extra) for r in count]
        while sum(variances) > error**2:
            best = max(count, key=worth.__getitem__)
            extra[best] += 1
            variances[best] /= 4
            for r in self._neighbours[best]:
                worth[r] = variances[r] / self._bit_cost(r, extra)
        return {self._roundings[r].site: self._drafted[r] + extra[r] for r in count}

    def _coarsest(self, r: int, error: float) -> int:
        # What calibration barely exercised keeps some bits of its own, as other inputs may need it.
        own = exponent_for(self._roundings[r].magnitude, self._target.tolerance_bits)
        if not self._gains[r]:
            return own + _UNSEEN_BITS
        alone = math.ceil(math.log2(self._gains[r] / error**2) / 2)
        return max(alone, min(own, alone + _UNSEEN_BITS)) if self._roundings[r].magnitude else alone

    def _bit_cost(self, r: int, extra: list[int]) -> float:
        before = sum(accumulator.cost(extra, self._target) for accumulator in self._widened[r])
        extra[r] += 1
        after = sum(accumulator.cost(extra, self._target) for accumulator in self._widened[r])
        extra[r] -= 1
        return after - before + self._own_cost[r]


def _read_accumulators(draft: Quantized) -> list[_Accumulator]:
    """Each value that is rescaled or revealed, with the roundings that set its width."""
    plan = draft.plan
    rounding_at = {rounding.step: r for r, rounding in enumerate(draft.roundings)}
    paths: list[list[_Path]] = []
    products: list[dict[int, int]] = []  # the multiply-adds of each Linear that a value sums
    for at, step in enumerate(plan.steps):
        shifts = [math.log2(abs(c) or 1) for c in step.coefficients] if isinstance(step, Add) else None
        inherited = {
            _Path(path.roundings, path.slack + (shifts[i] if shifts else 0))
            for i, source in enumerate(step.sources)
            for path in paths[source]
        }
        summed = {linear: count for source in step.sources for linear, count in products[source].items()}
        if isinstance(step, Input | Rescale):
            inherited, summed = {_Path((rounding_at[at],), 0)}, {}
        elif isinstance(step, Linear):
            inherited = {_Path((*path.roundings, rounding_at[at]), path.slack) for path in inherited}
            summed = {at: step.geometry.multiply_adds}
        elif at in rounding_at:
            inherited.add(_Path((rounding_at[at],), draft.roundings[rounding_at[at]].slack))
        least: dict[tuple[int, ...], float] = {}
        for path in sorted(inherited, reverse=True):
            least[path.roundings] = path.slack
        paths.append([_Path(*entry) for entry in least.items()])
        products.append(summed)

    ends = [(step.sources[0], step.width) for step in plan.steps if isinstance(step, Rescale)]
    ends += [(output, plan.steps[output].bits) for output in plan.outputs]
    return [
        _Accumulator(plan.steps[at].size, width, paths[at], sum(products[at].values())) for at, width in ends
    ]
