"""Shares an error budget among a plan's roundings, so that the plan costs least.

Starting coarse, it keeps giving one more bit to the rounding that removes the most error for its cost. A
bit costs traffic at every accumulator that it widens, and much more if that leaves the 32-bit ring.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secinfer.plan.program import Add, Input, Linear, Lookup, MatrixProduct, NotNegative, Product, Rescale
from secinfer.quant.lower import Target
from secinfer.quant.pieces import Array
from secinfer.quant.quantized import Quantized
from secinfer.quant.scales import Site, exponent_for

# Costs are in units of one more bit in one accumulator, which is about a nanosecond of all parties' time.
_KEPT_BIT = 0.5
_WIDE_ELEMENT = 15.0
_WIDE_MULTIPLY_ADD = 0.2
_RESCALE = 40.0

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
    yields: bool  # if it is too wide, one more rescale of its factors makes it fit


class _Costs:
    """All the accumulators as flat arrays, since a deep residual stream has a great many paths."""

    def __init__(self, accumulators: Sequence[_Accumulator], target: Target) -> None:
        self._target = target
        paths = [(at, path) for at, accumulator in enumerate(accumulators) for path in accumulator.paths]
        self._path_widths = np.array([accumulators[at].width - path.slack for at, path in paths], dtype=float)
        self._first_paths = np.searchsorted([at for at, _ in paths], range(len(accumulators)))
        # An entry is one rounding on one path. Those of one accumulator and one rounding form a pair.
        entries = np.array(sorted((at, r, p) for p, (at, path) in enumerate(paths) for r in path.roundings))
        _, self._entry_roundings, self._entry_paths = entries.T
        pairs, self._first_entries = np.unique(entries[:, :2], axis=0, return_index=True)
        self._pair_accumulators, self._pair_roundings = pairs.T
        sizes, products, yields = np.array([(x.size, x.multiply_adds, x.yields) for x in accumulators]).T
        wide = sizes * _WIDE_ELEMENT + products * _WIDE_MULTIPLY_ADD
        self._sizes, self._wide = sizes[self._pair_accumulators], wide[self._pair_accumulators]
        self._too_wide = np.where(yields, products * _RESCALE, wide * 1e6)[self._pair_accumulators]
        self._yields = yields[self._pair_accumulators]

    def of_one_more_bit(self, extra: Array) -> Array:
        """For each rounding, when each has `extra` more bits than in the plan that this was read from."""
        path_widths = self._path_widths + np.bincount(
            self._entry_paths, extra[self._entry_roundings], len(self._path_widths)
        )
        before = np.maximum.reduceat(path_widths, self._first_paths)[self._pair_accumulators]
        after = np.maximum(
            before, np.maximum.reduceat(path_widths[self._entry_paths], self._first_entries) + 1
        )
        return np.bincount(self._pair_roundings, self._cost(after) - self._cost(before), len(extra))

    def _cost(self, widths: Array) -> Array:
        excess = np.maximum(widths - self._target.widest, 0)
        excess = np.where(self._yields, widths >= self._target.widest, excess)
        cost: Array = self._sizes * widths + self._wide * (widths > self._target.cheap_bits)
        cost += self._too_wide * excess
        return cost


class Allocator:
    def __init__(self, draft: Quantized, gains: Sequence[float], target: Target) -> None:
        self._roundings, self._gains, self._target = draft.roundings, gains, target
        self._drafted = np.array(
            [math.ceil(-math.log2(rounding.unit) - 1e-9) for rounding in draft.roundings]
        )
        self._costs = _Costs(_read_accumulators(draft), target)
        steps = draft.plan.steps
        self._own_costs = [
            steps[r.step].size * _KEPT_BIT if r.site.kind == "value" else 1 for r in draft.roundings
        ]

    def allocate(self, error: float) -> dict[Site, int]:
        """Each site's exponent, for about that relative error."""
        exponents = np.array([self._coarsest(r, error) for r in range(len(self._gains))])
        variances = np.array(self._gains) * 4.0**-exponents
        while variances.sum() > error**2:
            best = np.argmax(
                variances / (self._costs.of_one_more_bit(exponents - self._drafted) + self._own_costs)
            )
            exponents[best] += 1
            variances[best] /= 4
        return {rounding.site: int(e) for rounding, e in zip(self._roundings, exponents, strict=True)}

    def _coarsest(self, r: int, error: float) -> int:
        # What calibration barely exercised keeps some bits of its own, as other inputs may need it.
        own = exponent_for(self._roundings[r].magnitude, self._target.tolerance_bits)
        if not self._gains[r]:
            return own + _UNSEEN_BITS
        alone = math.ceil(math.log2(self._gains[r] / error**2) / 2)
        # Negligible numbers get fewer, down to the fraction that the next bias may need.
        least = min(own, max(alone + _UNSEEN_BITS, self._target.tolerance_bits))
        return max(alone, least)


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
        own = (rounding_at[at],) if at in rounding_at else ()
        if isinstance(step, Input | Rescale | Lookup | NotNegative):
            inherited, summed = {_Path(own, 0)}, {}
        elif isinstance(step, Product | MatrixProduct):
            pairs = itertools.product(*(paths[source] for source in step.sources))
            inherited = {_Path(a.roundings + b.roundings, a.slack + b.slack) for a, b in pairs}
            summed = {at: step.size * (step.depth if isinstance(step, MatrixProduct) else 1)}
        elif isinstance(step, Linear):
            inherited = {_Path(path.roundings + own, path.slack) for path in inherited}
            summed = {at: step.geometry.multiply_adds}
        elif at in rounding_at:
            inherited.add(_Path((rounding_at[at],), draft.roundings[rounding_at[at]].slack))
        least: dict[tuple[int, ...], float] = {}
        for path in sorted(inherited, reverse=True):
            least[path.roundings] = path.slack
        paths.append([_Path(*entry) for entry in least.items()])
        products.append(summed)

    ends = [(step.sources[0], step.width) for step in plan.steps if isinstance(step, Rescale)]
    compared = [step.sources[0] for step in plan.steps if isinstance(step, NotNegative)]
    ends += [(at, plan.steps[at].bits) for at in (*compared, *plan.outputs)]
    return [
        _Accumulator(plan.steps[at].size, width, paths[at], sum(products[at].values()), at in draft.yielding)
        for at, width in ends
    ]
