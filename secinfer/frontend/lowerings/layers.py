"""Dense layers, convolutions and batch norm."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, Refusal, View
from secinfer.frontend.lowerings.registry import Arguments, aten, last_axes, lowers, no_axis, per_axis
from secinfer.frontend.windows import Sliding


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


@lowers(aten.conv1d, acts_on=last_axes(2))
@lowers(aten.conv2d, acts_on=last_axes(3))
def convolution(
    builder: Builder,
    images: View | Tensor,
    weight: View | Tensor,
    bias: View | Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> View:
    if isinstance(weight, View) or isinstance(bias, View) or not isinstance(images, View):
        raise Refusal("a kernel or bias that depends on the input is not supported")
    rank = weight.ndim - 2
    windows = []
    for axis in range(-rank, 0):
        kernel, spacing = weight.shape[axis], per_axis(dilation, rank)[axis]
        if isinstance(padding, str):
            total = spacing * (kernel - 1) if padding == "same" else 0
        else:
            total = 2 * per_axis(padding, rank)[axis]
        step = per_axis(stride, rank)[axis]
        windows.append(Sliding(images.shape[axis], kernel, step, total // 2, total - total // 2, spacing))
    result = affine.convolve(builder, images, weight, windows, groups)
    return result if bias is None else affine.add(builder, result, bias.reshape(-1, *[1] * rank))


def _convolved_axes(arguments: Arguments) -> Iterable[int]:
    return range(1, arguments["weight"].ndim)


@lowers(aten.convolution, acts_on=_convolved_axes)
def general_convolution(
    builder: Builder,
    images: View | Tensor,
    weight: View | Tensor,
    bias: View | Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> View:
    if transposed or weight.ndim > 4:
        raise Refusal("transposed and three-dimensional convolutions are not supported")
    return convolution(builder, images, weight, bias, stride, padding, dilation, groups)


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


@lowers(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional, acts_on=no_axis)
def batch_norm_in_training(*_: Any) -> NoReturn:
    raise Refusal(
        "BatchNorm uses the batch's own statistics; call model.eval(), and keep track_running_stats on"
    )
