"""Operators that move elements, read shapes, or make a tensor from a shape."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.file import Array
from secinfer.frontend.onnx.operators.registry import Indices, Number, Positions, Shaped, Sizes, operator
from secinfer.frontend.onnx.values import from_sizes, to_tensor

_NO_END = 2**31 - 1  # exporters write the largest int32 or int64


def take(x: Tensor, axis: int, indices: Array) -> Tensor:
    """numpy's take, by public indices."""
    if not indices.ndim:
        return x.select(axis, int(indices))
    size, axis = x.shape[axis], axis % x.ndim
    if ((indices < -size) | (indices >= size)).any():
        raise ValueError(f"an index is outside an axis of length {size}")
    picked = x.index_select(axis, to_tensor(indices.flatten().astype(np.int64) % size))
    return picked.unflatten(axis, indices.shape) if indices.ndim > 1 else picked


@operator("Identity")
@operator("ai.onnx.ml.ZipMap", classlabels_int64s=None, classlabels_strings=None)
def identity(x: Tensor) -> Tensor:
    return x


@operator("Shape")
def shape_of(x: Shaped, *, start: int = 0, end: int | None = None) -> Array:
    return from_sizes(list(x.shape[start:end]))


@operator("Size")
def size_of(x: Shaped) -> Array:
    return from_sizes(math.prod(x.shape))


@operator("ConstantOfShape")
def filled(shape: Sizes, *, value: Array | None = None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    return torch.full(shape, value.item(), dtype=to_tensor(value).dtype)


@operator("Range", stash_type=None)
def numbers(start: Positions, limit: Sizes, delta: Positions) -> Tensor:
    return torch.arange(limit) if (start, delta) == (0, 1) else torch.arange(start, limit, delta)


@operator("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[at] if size == 0 and not allowzero else size for at, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Positions = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Positions) -> Tensor:
    axes = axes if isinstance(axes, list) else [axes]
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(range(x.ndim))[::-1])


@operator("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return x.expand(torch.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return x.repeat(repeats)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@operator("Split", outputs=None, num_outputs=None)
def split(x: Tensor, sizes: Sizes = None, *, axis: int = 0, outputs: int) -> tuple[Tensor, ...]:
    if not sizes:
        each = -(-x.shape[axis] // outputs)
        sizes = [*[each] * (outputs - 1), x.shape[axis] - each * (outputs - 1)]
    return torch.split(x, sizes, axis)


@operator("Slice")
def cut(
    x: Tensor, starts: Positions, ends: Positions, axes: Positions = None, steps: Positions = None
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        if step < 0:
            x = take(x, axis, np.arange(size)[max(start, -size) : end : step])
        elif (start, step) != (0, 1) or not ((isinstance(end, int) and end >= _NO_END) or end >= size):
            x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


@operator("Pad", mode=("constant", "reflect", "edge", "wrap"))
def pad(
    x: Tensor, pads: Sizes, value: Number = None, axes: Positions = None, *, mode: Any = "constant"
) -> Tensor:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    sides = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
    if mode != "constant":
        for axis, (before, after) in sides.items():
            if before or after:
                kept = np.arange(max(-before, 0), x.shape[axis] - max(-after, 0))
                x = take(x, axis, np.pad(kept, (max(before, 0), max(after, 0)), mode))
        return x
    amounts = [amount for axis in reversed(range(x.ndim)) for amount in sides.get(axis, (0, 0))]
    added = [max(amount, 0) for amount in amounts]
    if isinstance(value, Tensor):
        x = F.pad(x, added) + F.pad(torch.zeros_like(x), added, value=1) * value.reshape(())
    else:
        x = F.pad(x, added, value=value)
    return x if added == amounts else F.pad(x, [min(amount, 0) for amount in amounts])


@operator("Gather")
def gather(x: Tensor, indices: Indices, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        return take(x, axis, indices)
    axis %= x.ndim
    table = x.movedim(axis, 0)
    rows = F.embedding(indices, table.reshape(len(table), -1)).reshape((*indices.shape, *table.shape[1:]))
    return rows.movedim(list(range(indices.ndim)), list(range(axis, axis + indices.ndim))) if axis else rows


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Indices, *, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        indices = np.where(indices < 0, indices + x.shape[axis], indices)
    return x.gather(axis, to_tensor(indices).long())


@operator("GatherND", batch_dims=(0,))
def gather_points(x: Tensor, indices: Indices) -> Tensor:
    return x[to_tensor(indices).long().unbind(-1)]


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def look_up_class(classes: Positions, winners: Tensor) -> Tensor:
    """scikit-learn's classifiers end with it."""
    if classes != list(range(len(classes))):
        raise Refusal("only the lookup of classes that are numbered from 0 is supported")
    return winners.reshape(1, -1)


@operator("Trilu")
def triangle(x: Tensor, k: Positions = None, *, upper: int = 1) -> Tensor:
    (k,) = k if isinstance(k, list) else [k or 0]
    return x.triu(k) if upper else x.tril(k)


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
