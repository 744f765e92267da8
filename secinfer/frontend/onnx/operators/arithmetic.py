"""Arithmetic, comparisons and casts, element by element."""

from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.operators.registry import Exponent, operator
from secinfer.frontend.onnx.values import dtype_of


def _combine(function: Callable[[Tensor, Tensor], Tensor], *operands: Tensor) -> Tensor:
    return reduce(function, operands)


for _name, _function in {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Max": "maximum",
    "Min": "minimum",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
}.items():
    operator(_name)(partial(_combine, getattr(torch, _function)))


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(torch.add, operands) / len(operands)


@operator("Div")
def divide(left: Tensor, right: Tensor) -> Tensor:
    return left / right if left.is_floating_point() else torch.div(left, right, rounding_mode="trunc")


@operator("Pow")
def power(base: Tensor, exponent: Exponent) -> Tensor:
    if not isinstance(exponent, Tensor):
        return base.pow(exponent).to(base.dtype)
    if not base.is_floating_point():
        raise Refusal("a power of integers needs a public exponent")
    return torch.exp(base.log() * exponent.to(base.dtype))  # the exponent may be learned, as in GeM pooling


@operator("Not")
def negation(x: Tensor) -> Tensor:
    return x.logical_not()


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x != x


@operator("Where")
def where(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(condition, chosen, otherwise)


@operator("Cast", saturate=None, round_mode=None)  # those are for 8-bit floats
def cast(x: Tensor, *, to: int) -> Tensor:
    return x.to(dtype_of(to))


@operator("CastLike", saturate=None, round_mode=None)
def cast_like(x: Tensor, other: Tensor) -> Tensor:
    return x.to(other.dtype)
