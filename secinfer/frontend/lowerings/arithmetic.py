"""Elementwise operations."""

from typing import Any

import torch

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, Refusal, View
from secinfer.frontend.lowerings.registry import aten, lowers, no_axis


@lowers(aten.relu)
def relu(builder: Builder, view: View) -> View:
    return builder.relu(view)


@lowers(aten.neg)
def negate(builder: Builder, view: View) -> View:
    return affine.multiply(builder, view, -1)


@lowers(aten.add)
def add(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (1, alpha))


@lowers(aten.sub, aten.subtract, acts_on=no_axis)
def subtract(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (1, -alpha))


@lowers(aten.rsub, acts_on=no_axis)
def subtract_from(builder: Builder, left: Operand, right: Operand, alpha: float) -> View:
    return affine.add(builder, left, right, (-alpha, 1))


@lowers(aten.mul, aten.multiply, acts_on=no_axis)
def multiply(builder: Builder, left: Operand, right: Operand) -> View:
    return affine.multiply(builder, left, right)


@lowers(aten.div, aten.divide, aten.true_divide, acts_on=no_axis)
def divide(builder: Builder, dividend: Operand, divisor: Operand, rounding_mode: Any = None) -> View:
    if isinstance(divisor, View):
        raise Refusal("division by a value that depends on the input is not supported")
    if rounding_mode is not None:
        raise Refusal("division with rounding is not supported")
    reciprocal = affine.weight_of(divisor).reciprocal()
    is_weight = isinstance(divisor, torch.Tensor)
    return affine.multiply(builder, dividend, reciprocal if is_weight else float(reciprocal))


@lowers(aten.maximum, aten.max.other, acts_on=no_axis)
def maximum(builder: Builder, left: View | torch.Tensor, right: View | torch.Tensor) -> View:
    ways = [affine.as_view(builder, operand).addresses for operand in (left, right)]
    return builder.maximum(View(torch.stack(torch.broadcast_tensors(*ways))))
