"""Normalisation by each sample's own statistics."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, View
from secinfer.frontend.graph import Normalize
from secinfer.frontend.lowerings.layers import batch_norm
from secinfer.frontend.lowerings.registry import Arguments, aten, lowers


def _normalized_axes(arguments: Arguments) -> Iterable[int]:
    return range(-len(arguments["normalized_shape"]), 0)


def _all_but_the_first(arguments: Arguments) -> Iterable[int]:
    return range(1, arguments["input"].ndim)


def _normalized(builder: Builder, operand: Operand, length: int, epsilon: float, *, centered: bool) -> View:
    view = affine.as_view(builder, operand)
    rows = View(view.addresses.reshape(-1, length))
    result = affine.along_rows(builder, rows, Normalize, epsilon=epsilon, centered=centered)
    return View(result.addresses.reshape(view.shape))


def _scaled(builder: Builder, view: View, weight: Operand | None, bias: Operand | None) -> View:
    if weight is not None:
        view = affine.multiply(builder, view, weight)
    return view if bias is None else affine.add(builder, view, bias)


@lowers(aten.layer_norm, acts_on=_normalized_axes)
def layer_norm(
    builder: Builder,
    view: Operand,
    shape: Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
    epsilon: float,
    *_: Any,
) -> View:
    return _scaled(
        builder, _normalized(builder, view, math.prod(shape), epsilon, centered=True), weight, bias
    )


@lowers(aten.rms_norm, acts_on=_normalized_axes)
def rms_norm(
    builder: Builder, view: Operand, shape: Sequence[int], weight: Operand | None, epsilon: float | None
) -> View:
    epsilon = torch.finfo(builder.dtypes["input"]).eps if epsilon is None else epsilon
    return _scaled(
        builder, _normalized(builder, view, math.prod(shape), epsilon, centered=False), weight, None
    )


@lowers(aten.group_norm, acts_on=_all_but_the_first)
def group_norm(
    builder: Builder,
    view: View | Tensor,
    groups: int,
    weight: Operand | None,
    bias: Operand | None,
    epsilon: float,
    *_: Any,
) -> View:
    normalized = _normalized(builder, view, math.prod(view.shape[1:]) // groups, epsilon, centered=True)
    along_channels = (-1, *[1] * (view.ndim - 2))
    parts = (None if x is None else affine.weight_of(x).reshape(along_channels) for x in (weight, bias))
    return _scaled(builder, normalized, *parts)


@lowers(aten.instance_norm, acts_on=_all_but_the_first)
def instance_norm(
    builder: Builder,
    view: View | Tensor,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    own_statistics: bool,
    momentum: float,
    epsilon: float,
    *_: Any,
) -> View:
    if own_statistics:
        return group_norm(builder, view, view.shape[1], weight, bias, epsilon)
    return batch_norm(builder, view, weight, bias, mean, variance, momentum, epsilon)[0]
