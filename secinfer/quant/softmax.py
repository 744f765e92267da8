"""Softmax and its logarithm. Their inner ranges follow from the row's length, and not from calibration.

For scores in their declared range, and a result with the unit U, a probability p is within
U (4 + 2 length p) of the rounded scores' exact one, and a logarithm is within 4 U.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.graph import Empty
from secinfer.plan import program as integer
from secinfer.quant import functions
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.proof import Interval
from secinfer.quant.rows import by_place, row_sums, spread
from secinfer.quant.scales import floor_log2

COARSEST_UNIT = 2.0**-4


def softmax(plan: Emitter, x: Fixed, hidden: Fixed | None, length: int, empty: Empty, unit: float) -> Fixed:
    """`unit` is a power of two, and no more than `COARSEST_UNIT`."""
    powers = _exponentials(plan, _below_maximum(plan, x, hidden, length, unit), unit, 0.0)
    sums = row_sums(plan, powers, length)
    fine = unit / 2 ** length.bit_length()
    formula = _reciprocal if hidden and empty is Empty.UNDEFINED else _bounded_reciprocal
    factors = functions.apply(plan, sums, functions.Curve(formula, unit, fine, _bits_for_one(fine), unit / 2))
    bound = round(2 / (unit * fine))  # no power is much above 1, and no factor much above 4/3
    products = plan.product(powers, spread(plan, factors, length), Interval(-bound, bound))
    shares = plan.rescale(products, round(-math.log2(fine)))
    if hidden and empty is Empty.UNIFORM:
        nothing = plan.not_negative(plan.add([sums], [-1], round(0.5 / unit), unit=unit))
        shares = plan.add([shares, spread(plan, nothing, length)], [1, round(1 / (length * unit))], unit=unit)
    return shares


def row_bound(shares: Fixed, length: int) -> int:
    """The most that the magnitudes in one row of `softmax` add up to."""
    return round(2 / shares.unit) + 6 * length


def log_softmax(plan: Emitter, x: Fixed, length: int, unit: float) -> Fixed:
    gaps = _below_maximum(plan, x, None, length, unit)
    powers = _exponentials(plan, gaps, unit / 2 ** length.bit_length(), unit / 2)
    finer = max(0, math.ceil(math.log2(x.unit / unit)))
    log_unit = x.unit / 2**finer
    curve = functions.Curve(
        _bounded_log, powers.unit, log_unit, _bits_for_one(log_unit / math.log(4 * length))
    )
    logs = functions.apply(plan, row_sums(plan, powers, length), curve)
    return plan.add([gaps, spread(plan, logs, length)], [1 << finer, -1], unit=log_unit)


def _below_maximum(plan: Emitter, x: Fixed, hidden: Fixed | None, length: int, unit: float) -> Fixed:
    """Each score less its row's largest. A hidden one is so far below that its exponential rounds to zero."""
    index = by_place(plan.size(x), length)
    if hidden:
        # Visible scores become positive and hidden ones negative. The maximum also reads a zero, so that a
        # row with nothing visible has only zeros for exponentials.
        low, high = x.public_bounds
        drop = high - low + math.ceil(math.log(16 / unit) / x.unit)
        x = plan.add([x, hidden], [1, -drop], -low, unit=x.unit)
        index = F.pad(index, (0, 0, 0, 1), value=-1)
    largest = plan.emit(partial(integer.Max, index=index), [x], index.shape[1], x)
    bounds = Interval(x.bounds.low - x.bounds.high, 0)
    return plan.add([x, spread(plan, largest, length)], [1, -1], unit=x.unit, bounds=bounds)


def _exponentials(plan: Emitter, gaps: Fixed, unit: float, relative: float) -> Fixed:
    curve = functions.Curve(torch.exp, gaps.unit, unit, _bits_for_one(unit), relative)
    return functions.apply(plan, gaps, curve, Interval(gaps.public_bounds.low, 0))


def _bits_for_one(unit: float) -> int:
    """Signed bits that hold anything up to nearly 2."""
    return 2 - floor_log2(unit)


def _bounded_reciprocal(sums: Tensor) -> Tensor:
    return sums.clamp(min=0.75).reciprocal()


def _reciprocal(sums: Tensor) -> Tensor:
    """Out of range for a row with nothing visible."""
    return _bounded_reciprocal(sums).where(sums > 0.5, torch.nan)


def _bounded_log(sums: Tensor) -> Tensor:
    return sums.clamp(min=0.75).log()
