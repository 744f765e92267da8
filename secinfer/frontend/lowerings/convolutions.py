"""Convolutions, plain and transposed, in one to three dimensions, and resizing."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Refusal, View
from secinfer.frontend.lowerings.registry import Arguments, aten, last_axes, lowers, per_axis
from secinfer.frontend.windows import Sliding

Option = Sequence[int]


def _convolved_axes(arguments: Arguments) -> Iterable[int]:
    return range(1 - arguments["weight"].ndim, 0)


@lowers(aten.conv1d, aten.conv2d, aten.conv3d, acts_on=_convolved_axes)
def convolution(
    builder: Builder,
    images: View | Tensor,
    weight: View | Tensor,
    bias: View | Tensor | None,
    stride: Option,
    padding: Option | str,
    dilation: Option,
    groups: int,
) -> View:
    images, weight = _checked(images, weight, bias)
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
    convolve = affine.convolve_volume if rank == 3 else affine.convolve
    return _with_bias(builder, convolve(builder, images, weight, windows, groups), bias, rank)


@lowers(aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d, acts_on=_convolved_axes)
def transposed_convolution(
    builder: Builder,
    images: View | Tensor,
    weight: View | Tensor,
    bias: View | Tensor | None,
    stride: Option,
    padding: Option,
    output_padding: Option,
    groups: int,
    dilation: Option,
) -> View:
    """A plain convolution, with one output channel for each remainder of a position by the stride."""
    images, weight = _checked(images, weight, bias)
    rank = weight.ndim - 2
    steps, crops, extras, spacings = (per_axis(x, rank) for x in (stride, padding, output_padding, dilation))
    spans = [(size - 1) * spacing + 1 for size, spacing in zip(weight.shape[2:], spacings, strict=True)]
    taps = [math.ceil(span / step) for span, step in zip(spans, steps, strict=True)]

    weight = weight.reshape(groups, -1, *weight.shape[1:]).transpose(1, 2).flatten(0, 1)
    spread = weight.new_zeros(*weight.shape[:2], *(t * step for t, step in zip(taps, steps, strict=True)))
    spread[:, :, *(slice(0, span, spacing) for span, spacing in zip(spans, spacings, strict=True))] = weight
    spread = spread.view(*weight.shape[:2], *(n for pair in zip(taps, steps, strict=True) for n in pair))
    by_remainder = spread.permute(0, *range(3, spread.ndim, 2), 1, *range(2, spread.ndim, 2))
    kernels = by_remainder.flatten(0, rank).flip(list(range(-rank, 0)))
    full = convolution(builder, images, kernels, None, [1], [t - 1 for t in taps], [1], groups)

    places, amounts = full.addresses.unflatten(-rank - 1, (-1, *steps)), []
    for axis in reversed(range(-rank, 0)):
        # The last remainder that is left stands just before the positions, and goes behind its own.
        places = places.movedim(-rank - 1, axis).flatten(axis - 1, axis)
        size = (images.shape[axis] - 1) * steps[axis] + spans[axis] + extras[axis]
        amounts += [-crops[axis], size - crops[axis] - places.shape[axis]]
    return _with_bias(builder, View(F.pad(places, amounts)), bias, rank)


@lowers(aten.convolution, acts_on=_convolved_axes)
def general_convolution(
    builder: Builder,
    images: View | Tensor,
    weight: View | Tensor,
    bias: View | Tensor | None,
    stride: Option,
    padding: Option,
    dilation: Option,
    transposed: bool,
    output_padding: Option,
    groups: int,
) -> View:
    if transposed:
        return transposed_convolution(
            builder, images, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return convolution(builder, images, weight, bias, stride, padding, dilation, groups)


def _checked(images: View | Tensor, weight: View | Tensor, bias: View | Tensor | None) -> tuple[View, Tensor]:
    if isinstance(weight, View) or isinstance(bias, View) or not isinstance(images, View):
        raise Refusal("a kernel or bias that depends on the input is not supported")
    return images, weight


def _with_bias(builder: Builder, result: View, bias: View | Tensor | None, rank: int) -> View:
    return (
        result
        if bias is None
        else affine.add(builder, result, affine.weight_of(bias).reshape(-1, *[1] * rank))
    )


def _resize(operation: Any, builder: Builder, view: View, *options: Any) -> View:
    """Axis by axis. Each axis's matrix is what torch itself makes of the identity."""
    rank = view.ndim - 2
    for axis in range(rank):
        size = view.shape[2 + axis]
        identity = torch.eye(size).view(1, size, *(size if other == axis else 1 for other in range(rank)))
        alone = [
            [x if other == axis else type(x)(1) for other, x in enumerate(option)]
            if isinstance(option, list)
            else option
            for option in options
        ]
        view = affine.mix(builder, view, 2 + axis, operation(identity, *alone).view(size, -1).T)
    return view


for _rank, _operations in enumerate(
    [
        (aten.upsample_nearest1d, aten._upsample_nearest_exact1d, aten.upsample_linear1d),
        (
            aten.upsample_nearest2d,
            aten._upsample_nearest_exact2d,
            aten.upsample_bilinear2d,
            aten.upsample_bicubic2d,
        ),
        (aten.upsample_nearest3d, aten._upsample_nearest_exact3d, aten.upsample_trilinear3d),
    ],
    start=1,
):
    for _operation in _operations:
        lowers(_operation, acts_on=last_axes(_rank))(functools.partial(_resize, _operation))
