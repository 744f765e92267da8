"""Any public function of one value, as a table or as straight pieces.

Wherever the function is finite and in its declared range, the result is within one unit of it: half for
the fit, and half for the rounding, which takes a whole unit where it is random. Anywhere else the result is
that close too, or the range bit is set.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from secinfer.errors import PrecisionError
from secinfer.frontend.graph import Formula
from secinfer.plan.program import LONGEST_INDEX
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.pieces import Array, Fitter, Pieces, Run, knots
from secinfer.quant.proof import Interval

_MARGIN = 3  # more units than the fit and the rounding together can take off a value


@dataclass(frozen=True)
class Curve:
    """A function between integers. Its declared range is `kept` signed bits. All of it is public."""

    formula: Formula
    argument_unit: float
    unit: float
    kept: int
    relative: float = 0.0  # a further error that is allowed, as a share of the value

    def __call__(self, arguments: Array) -> tuple[Array, Array]:
        """The values, and the error allowed. Far out of range, a value need only stay out of range."""
        reals = self.formula(torch.from_numpy(arguments * self.argument_unit)).double() / self.unit
        followed = 2.0**self.kept + _MARGIN
        values = reals.nan_to_num(2 * followed).clamp(-2 * followed, 2 * followed).numpy()
        return values, np.maximum(abs(values) * self.relative, 0.5) + np.maximum(abs(values) - followed, 0)


def apply(plan: Emitter, x: Fixed, curve: Curve, domain: Interval | None = None) -> Fixed:
    """The curve at x, which is no accumulator. `domain` is public, and proven to hold x."""
    domain, direct_bits = domain or x.public_bounds, plan.direct_bits
    pieces = None if x.bits <= direct_bits else _fit(curve, domain, direct_bits, plan.rounds_at_random)
    if pieces and any(line.slope or pieces.fraction for line in pieces.lines):
        return plan.rescale(_sloped(plan, x, domain, pieces, curve.unit), pieces.fraction, curve.kept)
    if pieces:
        index, table = _nearest_knot(plan, x, domain, pieces.runs), [line.intercept for line in pieces.lines]
    elif x.bits <= max(LONGEST_INDEX, direct_bits):
        arguments = np.arange(x.public_bounds.low, x.public_bounds.high + 1).clip(*domain)
        index, table = x, [round(value) for value in curve(arguments)[0].tolist()]
    else:
        raise PrecisionError(
            f"The function at {plan.where} bends or jumps too often for a table of {LONGEST_INDEX} bits, "
            f"between {domain.low * x.unit:.3g} and {domain.high * x.unit:.3g}. "
            "Raise tolerance, or lower headroom."
        )
    (y,) = plan.lookup(index, [table], [curve.unit])
    return y if y.bounds.width(True) <= curve.kept + 1 else plan.rescale(y, 0, curve.kept)


@lru_cache(maxsize=256)  # a deep model asks for the same few again and again
def _fit(curve: Curve, domain: Interval, direct_bits: int, rounds_at_random: bool) -> Pieces | None:
    level = Fitter(curve, domain, rounds_at_random, level=True).fit(1 << direct_bits)
    return level or Fitter(curve, domain, rounds_at_random, level=False).fit(1 << LONGEST_INDEX)


def _sloped(plan: Emitter, x: Fixed, domain: Interval, pieces: Pieces, unit: float) -> Fixed:
    lines, fine = pieces.lines, unit / 2.0**pieces.fraction
    tables = [[line.slope for line in lines], [line.intercept for line in lines]]
    slope, intercept = plan.lookup(_nearest_knot(plan, x, domain, pieces.runs), tables, [fine / x.unit, fine])
    # A line only ever meets the values that round to its knot, so their ends bound everything.
    ends = [(line.slope * end, line.intercept) for line in lines for end in (line.low, line.high)]
    rise = plan.product(slope, x, Interval.around(rise for rise, _ in ends))
    bounds = Interval.around([-1, *map(sum, ends)])
    return plan.add([rise, intercept], [1, 1], unit=fine, bounds=bounds)


def _nearest_knot(plan: Emitter, x: Fixed, domain: Interval, runs: list[Run]) -> Fixed:
    """The knot's number: the sum, over the runs, of how many of their steps lie below x."""
    terms, signs, constant = [], [], 0
    for run in runs:
        offsets = Interval.around((-1, domain.low - run.start, domain.high - run.start))
        offset = plan.add([x], [1], -run.start, unit=x.unit, bounds=offsets)
        clamped = domain.low < run.start
        passed = plan.rescale(offset, run.shift, rectify=clamped) if run.shift or clamped else offset
        if domain.high <= run.end:
            terms.append(passed)
            signs.append(1)
        else:
            terms.append(plan.rescale(plan.add([passed], [-1], run.steps, unit=1.0), 0, rectify=True))
            signs.append(-1)
            constant += run.steps
    return plan.add(terms, signs, constant, unit=1.0, bounds=Interval(0, knots(runs) - 1))
