"""Max, average and adaptive pools. Each function serves one, two and three dimensions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from secinfer.frontend import pooling
from secinfer.frontend.builder import Builder, View
from secinfer.frontend.lowerings.registry import aten, last_axes, lowers, per_axis
from secinfer.frontend.windows import Sliding, adaptive_taps

Option = Sequence[int]


def _pools(*by_rank: Sequence[Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function whose first argument is the number of pooled axes."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        for rank, operations in enumerate(by_rank, start=1):
            lowers(*operations, acts_on=last_axes(rank))(functools.partial(build, rank))
        return build

    return register


def _sliding(
    rank: int, view: View, kernel: Option, stride: Option, padding: Option, dilation: Option, ceil_mode: bool
) -> list[Sliding]:
    options = (per_axis(option, rank) for option in (kernel, stride or kernel, padding, padding, dilation))
    return [
        Sliding(size, length, step, before, after, spacing, ceil_mode)
        for size, length, step, before, after, spacing in zip(view.shape[-rank:], *options, strict=True)
    ]


def _adaptive(rank: int, view: View, counts: Option) -> list[Tensor]:
    return list(map(adaptive_taps, view.shape[-rank:], per_axis(counts, rank)))


def _lengths(taps: Sequence[Tensor]) -> list[Tensor]:
    return [(axis >= 0).sum(0) for axis in taps]


@_pools([aten.max_pool1d], [aten.max_pool2d], [aten.max_pool3d])
def max_pool(rank: int, builder: Builder, view: View, *options: Any) -> View:
    return pooling.maximum(builder, view, [axis.taps() for axis in _sliding(rank, view, *options)])


@_pools([aten.max_pool1d_with_indices], [aten.max_pool2d_with_indices], [aten.max_pool3d_with_indices])
def max_pool_with_indices(rank: int, builder: Builder, view: View, *options: Any) -> tuple[View, View]:
    taps = [axis.taps() for axis in _sliding(rank, view, *options)]
    return pooling.maximum(builder, view, taps), pooling.argmax(builder, view, taps)


@_pools([aten.adaptive_max_pool1d], [aten.adaptive_max_pool2d], [aten.adaptive_max_pool3d])
def adaptive_max_pool(rank: int, builder: Builder, view: View, counts: Option) -> tuple[View, View]:
    taps = _adaptive(rank, view, counts)
    return pooling.maximum(builder, view, taps), pooling.argmax(builder, view, taps)


@_pools([aten.avg_pool1d], [aten.avg_pool2d], [aten.avg_pool3d])
def average_pool(
    rank: int,
    builder: Builder,
    view: View,
    kernel: Option,
    stride: Option,
    padding: Option,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> View:
    windows = _sliding(rank, view, kernel, stride, padding, [1], ceil_mode)
    taps = [axis.taps() for axis in windows]
    if divisor_override is not None:
        lengths = [torch.tensor([divisor_override])]
    elif count_include_pad:
        lengths = [axis.padded_lengths() for axis in windows]
    else:
        lengths = _lengths(taps)
    return pooling.average(builder, view, taps, lengths)


@_pools(
    [aten.adaptive_avg_pool1d],
    [aten.adaptive_avg_pool2d, aten._adaptive_avg_pool2d],
    [aten.adaptive_avg_pool3d, aten._adaptive_avg_pool3d],
)
def adaptive_average_pool(rank: int, builder: Builder, view: View, counts: Option) -> View:
    taps = _adaptive(rank, view, counts)
    return pooling.average(builder, view, taps, _lengths(taps))
