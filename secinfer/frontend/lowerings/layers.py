"""Dense layers, products of matrices and batch norm."""

import functools
from typing import Any, NoReturn

from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, Refusal, View
from secinfer.frontend.lowerings.registry import aten, lowers, no_axis


@lowers(aten.matmul, aten.mm.default, aten.bmm.default, aten.mv, aten.dot, acts_on=no_axis)
def matmul(builder: Builder, left: View | Tensor, right: View | Tensor) -> View:
    return affine.matmul(builder, left, right)


@lowers(aten.addmm.default, aten.baddbmm.default, acts_on=no_axis)
def addmm(
    builder: Builder, bias: Operand, left: View | Tensor, right: View | Tensor, beta: float, alpha: float
) -> View:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return affine.add(builder, bias, left @ right, (beta, alpha))
    return affine.add(builder, affine.matmul(builder, left, right), bias, (alpha, beta))


@lowers(aten.linear, acts_on=no_axis)
def linear(builder: Builder, rows: View | Tensor, weight: View | Tensor, bias: Operand | None) -> View:
    transposed = weight.moved(Tensor.t) if isinstance(weight, View) else weight.t()
    return addmm(builder, 0 if bias is None else bias, rows, transposed, 1, 1)


@lowers(aten._native_batch_norm_legit_no_training, acts_on=no_axis)
def batch_norm(
    builder: Builder,
    view: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    momentum: float,
    epsilon: float,
) -> tuple[View]:
    if not isinstance(view, View) or any(isinstance(part, View) for part in (weight, bias, mean, variance)):
        raise Refusal("statistics or weights that depend on the input are not supported")
    along_channels = functools.partial(Tensor.reshape, shape=(-1, *[1] * (view.ndim - 2)))
    scale = affine.weight_of(1 if weight is None else weight) / (affine.weight_of(variance) + epsilon).sqrt()
    shift = affine.weight_of(0 if bias is None else bias) - affine.weight_of(mean) * scale
    scaled = affine.multiply(builder, view, along_channels(scale))
    return (affine.add(builder, scaled, along_channels(shift)),)


@lowers(aten.batch_norm, acts_on=no_axis)
def whole_batch_norm(builder: Builder, *args: Any) -> View:
    """In train mode it never comes here, since `functional` has torch take it apart."""
    view, weight, bias, mean, variance, _training, momentum, epsilon, _cudnn = args
    return batch_norm(builder, view, weight, bias, mean, variance, momentum, epsilon)[0]


@lowers(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional, acts_on=no_axis)
def batch_norm_in_training(*_: Any) -> NoReturn:
    raise Refusal(
        "BatchNorm uses the batch's own statistics; call model.eval(), and keep track_running_stats on"
    )
