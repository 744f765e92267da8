"""Divides rows by their root mean square, with the same relative precision at any magnitude.

As in floating point, the sum of squares is split into a power of four and a mantissa, so one short table
serves all magnitudes. With input unit u and result unit U, a result y in a row of deviation s is within
(1 + |y|) (2 U + 2 u / s) of the exact one. A deviation below its declared floor sets the range bit.
Where the squares would not fit the ring, they come from a coarser copy, whose unit then counts as u.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from secinfer.frontend.graph import Normalize
from secinfer.quant import functions
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.proof import Interval
from secinfer.quant.rows import row_sums, spread
from secinfer.quant.scales import floor_log2

_LEAST_PRECISION = 6


def normalize(plan: Emitter, x: Fixed, node: Normalize, floor: float, unit: float, limit: float) -> Fixed:
    """`floor` is the least deviation, epsilon included, that is in range, and `limit` the largest result."""
    # Taking off the mean adds nothing to a sum of squares, but for the mean's own error.
    length, reach = node.length, max(-x.bounds.low, x.bounds.high) + 2 * node.centered
    if node.centered:
        x = _centered(plan, x, length)
    coarse, reach = _fit_for_squares(plan, x, reach, length, node.epsilon)
    squares = plan.matrix_product(coarse, coarse, 1, length, 1, Interval(-1, length * reach**2))
    plan.yielding.add(squares.at)
    total = plan.add([plan.rescale(squares, 0)], [1], round(node.epsilon * length / coarse.unit**2), unit=1.0)
    precision = max(_LEAST_PRECISION, 2 - floor_log2(unit))
    factors = _inverse_roots(plan, total, (floor / coarse.unit) ** 2 * length, precision)
    factors = replace(factors, unit=factors.unit * x.unit / coarse.unit)
    # No element's square exceeds the total. Where that is coarser, an element may be twice its rounded self.
    bound = math.ceil(1.25 / factors.unit) << (coarse is not x)
    product = plan.product(x, spread(plan, factors, length), Interval(-bound, bound))
    product = replace(product, unit=factors.unit * math.sqrt(length))
    shift = max(0, floor_log2(unit / product.unit))
    return plan.rescale(
        product, shift, Interval(0, math.ceil(limit / product.unit / 2**shift) + 1).width(True)
    )


def _fit_for_squares(plan: Emitter, x: Fixed, reach: int, length: int, epsilon: float) -> tuple[Fixed, int]:
    """x, or a coarser copy if the ring could not hold its squares. `reach` bounds a row's deviation."""
    total = length * (reach + 2) ** 2 + round(epsilon * length / x.unit**2)
    drop = math.ceil(total.bit_length() / 2) - (plan.widest - 1) // 2
    return (x, reach) if drop <= 0 else (plan.rescale(x, drop), (reach >> drop) + 2)


def _centered(plan: Emitter, x: Fixed, length: int) -> Fixed:
    """Each row less its mean, which is found to within a unit and a half."""
    means = spread(plan, _means(plan, row_sums(plan, x, length), length, x.bits), length)
    span = x.bounds.high - x.bounds.low + 2
    return plan.add([x, means], [1, -1], unit=x.unit, bounds=Interval(-span, span))


def _means(plan: Emitter, sums: Fixed, length: int, bits: int) -> Fixed:
    """sums / length, which is below 2^bits. Where the ring is narrow, a second step mends the first."""
    needed = bits + 1 if length & length - 1 else 0
    fraction = min(needed, max(plan.widest - sums.bits - 2, _LEAST_PRECISION))
    shift = length.bit_length() - 1 + fraction
    scaled = plan.add([sums], [round(2**shift / length)], unit=sums.unit / 2**shift)
    means = plan.rescale(scaled, shift)
    if fraction == needed:
        return means
    miss = (1 << bits - fraction) + 1
    rest = plan.add([sums, means], [1, -length], unit=sums.unit, bounds=Interval(-miss, miss).times(length))
    return plan.add([means, _means(plan, rest, length, miss.bit_length())], [1, 1], unit=sums.unit)


def _inverse_roots(plan: Emitter, totals: Fixed, least: float, precision: int) -> Fixed:
    """1 / sqrt(total), to `precision` bits. Anything, for a total of zero where `least` allows that."""
    top = (totals.bits - totals.signed + 1) // 2  # totals are below 4^top
    bottom = min(max(0, floor_log2(least or 1) // 2), top - 1)
    places = top - bottom
    thresholds = -(4 ** torch.arange(bottom, top))
    passed = plan.not_negative(plan.add([spread(plan, totals, places)], [1], thresholds, unit=1.0))
    # A total that passed k thresholds, times the square of 2^(places - k), lies in [4^(top - 1), 4^top).
    # One that passed none gets a root that is out of range.
    roots = [(least >= 1) << places + 1, *(1 << places - k for k in range(1, places + 1))]
    squares = [0, *(root * root for root in roots[1:])]
    root, square = plan.lookup(row_sums(plan, passed, places), [roots, squares], [1.0, 1.0])
    scaled = plan.product(totals, square, Interval(-1, 4**top - 1))
    mantissa = plan.rescale(scaled, max(0, 2 * top - 2 - precision))
    curve = functions.Curve(_inverse_root, mantissa.unit / 4 ** (top - 1), 2.0**-precision / 2, precision + 3)
    inverse = plan.product(functions.apply(plan, mantissa, curve), root)
    # The smallest factor keeps `precision` bits, and the largest has `places` more.
    return replace(plan.rescale(inverse, 0, precision + places + 2), unit=curve.unit / 2 ** (top - 1))


def _inverse_root(mantissa: Tensor) -> Tensor:
    return mantissa.clamp(1, 4).rsqrt()
