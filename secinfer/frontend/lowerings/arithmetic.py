"""Sums, products, powers and bounds, element by element."""

from typing import Any

import torch

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, Refusal, View, formula_of
from secinfer.frontend.lowerings.registry import aten, elementwise

_HIGHEST_PRODUCT = 4  # a higher power costs less as a function
_LARGEST = torch.finfo(torch.float32).max  # as a bound, it is meant to change nothing


@elementwise(aten.neg)
def negate(builder: Builder, view: View) -> View:
    return affine.multiply(builder, view, -1)


@elementwise(aten.add)
def add(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (1, alpha))


@elementwise(aten.sub, aten.subtract)
def subtract(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (1, -alpha))


@elementwise(aten.rsub)
def subtract_from(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (-alpha, 1))


@elementwise(aten.mul, aten.multiply)
def multiply(builder: Builder, left: Operand, right: Operand) -> View:
    return affine.multiply(builder, left, right)


@elementwise(aten.div, aten.divide, aten.true_divide)
def divide(builder: Builder, dividend: Operand, divisor: Operand, rounding_mode: Any = None) -> View:
    if rounding_mode is not None:
        raise Refusal("division with rounding is not supported")
    if isinstance(divisor, View):
        return affine.multiply(builder, dividend, builder.function(divisor, torch.reciprocal))
    reciprocal = affine.weight_of(divisor).reciprocal()
    is_weight = isinstance(divisor, torch.Tensor)
    return affine.multiply(builder, dividend, reciprocal if is_weight else float(reciprocal))


@elementwise(aten.pow)
def power(builder: Builder, base: Operand, exponent: Operand) -> View | float:
    if isinstance(base, int | float) and isinstance(exponent, View):
        return builder.function(exponent, lambda x: torch.pow(base, x))
    if not (isinstance(base, View) and isinstance(exponent, int | float)):
        raise Refusal("either the base or the exponent must be a Python number")
    if exponent not in range(_HIGHEST_PRODUCT + 1):
        return builder.function(base, formula_of(torch.pow, exponent))
    if exponent < 2:
        return base if exponent else 1
    root = power(builder, base, exponent // 2)
    even = affine.multiply(builder, root, root)
    return affine.multiply(builder, even, base) if exponent % 2 else even


@elementwise(aten.square)
def square(builder: Builder, view: View) -> View:
    return affine.multiply(builder, view, view)


@elementwise(aten.maximum, aten.max.other, aten.clamp_min)
def maximum(builder: Builder, left: Operand, right: Operand) -> View:
    if not isinstance(left, View):
        return maximum(builder, right, left)
    if isinstance(right, int | float):
        if right <= -_LARGEST:
            return left
        return affine.add(builder, builder.relu(affine.add(builder, left, -right)), right)
    ways = [left.addresses, affine.as_view(builder, right).addresses]
    return builder.maximum(View(torch.stack(torch.broadcast_tensors(*ways))))


@elementwise(aten.minimum, aten.min.other, aten.clamp_max)
def minimum(builder: Builder, left: Operand, right: Operand) -> View:
    if not isinstance(left, View):
        return minimum(builder, right, left)
    if isinstance(right, int | float) and right >= _LARGEST:
        return left
    return subtract(builder, right, builder.relu(subtract(builder, right, left, 1)), 1)


@elementwise(aten.clamp, aten.clip, aten.hardtanh)
def clamp(builder: Builder, view: Operand, low: Operand | None, high: Operand | None) -> View:
    view = affine.as_view(builder, view)
    if low is not None:
        view = maximum(builder, view, low)
    return view if high is None else minimum(builder, view, high)
