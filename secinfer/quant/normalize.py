"""Divides rows by their root mean square, with the same relative precision at any magnitude.

As in floating point, the sum of squares is split into a power of four and a mantissa, so one short table
serves all magnitudes. With input unit u and result unit U, a result y in a row of deviation s is within
(1 + |y|) (2 U + 2 u / s) of the exact one. A deviation below its declared floor sets the range bit.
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
    length = node.length
    if node.centered:
        x = _centered(plan, x, length)
    largest = Interval(-1, length * max(-x.bounds.low, x.bounds.high) ** 2)
    squares = plan.rescale(plan.matrix_product(x, x, 1, length, 1, largest), 0)
    total = plan.add([squares], [1], round(node.epsilon * length / x.unit**2), unit=1.0)
    precision = max(_LEAST_PRECISION, 2 - floor_log2(unit))
    factors = _inverse_roots(plan, total, (floor / x.unit) ** 2 * length, precision)
    # No element's square exceeds the total.
    bound = math.ceil(1.25 / factors.unit)
    product = plan.product(x, spread(plan, factors, length), Interval(-bound, bound))
    product = replace(product, unit=factors.unit * math.sqrt(length))
    shift = max(0, floor_log2(unit / product.unit))
    return plan.rescale(
        product, shift, Interval(0, math.ceil(limit / product.unit / 2**shift) + 1).width(True)
    )


def _centered(plan: Emitter, x: Fixed, length: int) -> Fixed:
    """Each row less its mean, which is found to within a unit and a quarter."""
    shift = length.bit_length() - 1 + (x.bits + 1 if length & length - 1 else 0)
    scaled = plan.add([row_sums(plan, x, length)], [round(2**shift / length)], unit=x.unit / 2**shift)
    means = spread(plan, plan.rescale(scaled, shift), length)
    span = x.bounds.high - x.bounds.low + 2
    return plan.add([x, means], [1, -1], unit=x.unit, bounds=Interval(-span, span))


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
