"""Pools over the last axes of a view, given each axis's taps as `windows` makes them.

The axis before the pooled ones holds the channels. Results are stored with it last, as convolutions want.
"""

import functools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Refusal, View, row_major


def average(builder: Builder, view: View, taps: Sequence[Tensor], lengths: Sequence[Tensor]) -> View:
    """Each window's sum, divided by the product of its `lengths` along the axes."""
    divisors = functools.reduce(lambda outer, inner: outer[..., None] * inner, lengths).double()
    largest = float(divisors.abs().max())
    pooled = _channels_first(builder.total(View(_windows(view.addresses, taps)), 1 / largest), taps)
    if (divisors == largest).all():
        return pooled
    # One weight for each element, because a weight for each position would need the channels first.
    corrections = (largest / divisors).expand(pooled.shape[-len(taps) - 1 :])
    return affine.multiply(builder, pooled, corrections)


def maximum(builder: Builder, view: View, taps: Sequence[Tensor]) -> View:
    """Each window's maximum."""
    taps = [_without_padding(axis) for axis in taps]
    if len(taps) == 2 and _rows_first_is_cheaper(view.shape[-2], *taps):
        every_row, every_column = torch.arange(view.shape[-2])[None], torch.arange(taps[1].shape[1])[None]
        rows = builder.maximum(View(_windows(view.addresses, [every_row, taps[1]])), role="row_max")
        view, taps = _channels_first(rows, taps), [taps[0], every_column]
    return _channels_first(builder.maximum(View(_windows(view.addresses, taps))), taps)


def argmax(builder: Builder, view: View, taps: Sequence[Tensor]) -> View:
    """The row-major position, within its channel, of each window's maximum."""
    taps = [_without_padding(axis) for axis in taps]
    labels = _windows(row_major(view.shape[-len(taps) :]).expand(view.shape), taps)
    return _channels_first(builder.argmax(View(_windows(view.addresses, taps)), labels), taps)


def _rows_first_is_cheaper(height: int, vertical: Tensor, horizontal: Tensor) -> bool:
    """Windows that overlap vertically can share the maxima of their rows."""
    (tall, out_height), wide = vertical.shape, len(horizontal)
    return (wide - 1) * height + (tall - 1) * out_height < (tall * wide - 1) * out_height


def _without_padding(taps: Tensor) -> Tensor:
    """Read an element of the window again in place of padding, which leaves its maximum as it is."""
    inside = taps.amax(0)
    if (inside < 0).any():
        raise Refusal("a window holds nothing but padding, so its maximum is minus infinity")
    return taps.where(taps >= 0, inside)


def _windows(tensor: Tensor, taps: Sequence[Tensor]) -> Tensor:
    """From [..., channels, *sizes] to [ways, ..., *counts, channels]."""
    rank = len(taps)
    tensor = F.pad(tensor, (0, 1) * rank).movedim(-rank - 1, -1)  # a tap of -1 reads the added zero
    first = tensor.ndim - rank - 1
    for done, axis_taps in enumerate(taps):
        axis = first + 2 * done
        tensor = tensor[(slice(None),) * axis + (axis_taps,)].movedim(axis, done)
    return tensor.reshape(math.prod(tensor.shape[:rank]), *tensor.shape[rank:])


def _channels_first(pooled: View, taps: Sequence[Tensor]) -> View:
    return View(pooled.addresses.movedim(-1, -len(taps) - 1))
