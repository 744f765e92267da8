"""Convolutions, pools and resizing."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnx import helper
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Refusal, View
from secinfer.frontend.lowerings.registry import lowers
from secinfer.frontend.onnx.file import Array
from secinfer.frontend.onnx.operators.movement import take
from secinfer.frontend.onnx.operators.registry import Sizes, operator
from secinfer.frontend.onnx.values import evaluate
from secinfer.frontend.windows import Sliding

Option = list[int] | None

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_RESIZE_OPSET = 19
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


@torch.library.custom_op("secinfer_onnx::mix", mutates_args=())
def _mix(x: Tensor, dim: int, entries: Sequence[float]) -> Tensor:
    """A matrix along one axis. Its entries are Python numbers, so they stay public."""
    matrix = torch.tensor(entries, dtype=x.dtype).view(-1, x.shape[dim])
    return (x.movedim(dim, -1) @ matrix.T).movedim(-1, dim).contiguous()


@_mix.register_fake
def _mix_shape(x: Tensor, dim: int, entries: Sequence[float]) -> Tensor:
    return x.new_empty(*x.shape[:dim], len(entries) // x.shape[dim], *x.shape[dim + 1 :])


@lowers(torch.ops.secinfer_onnx.mix)
def _lower_mix(builder: Builder, view: View, dim: int, entries: Sequence[float]) -> View:
    return affine.mix(builder, view, dim, torch.tensor(entries).view(-1, view.shape[dim]))


def _mixed(x: Tensor, axis: int, matrix: Array) -> Tensor:
    if ((matrix == 1).sum(1) == 1).all() and np.count_nonzero(matrix) == len(matrix):
        return take(x, axis, matrix.argmax(1))
    if not x.is_floating_point():
        raise Refusal("an average of integers is not supported")
    result: Tensor = _mix(x, axis, matrix.flatten().tolist())
    return result


def _rank(x: Tensor) -> int:
    if not 3 <= x.ndim <= 5:
        raise Refusal("only one to three spatial axes are supported")
    return x.ndim - 2


def _windows(
    x: Tensor,
    kernel: Sequence[int],
    strides: Option,
    dilations: Option,
    pads: Option,
    auto_pad: str,
    ceil: int,
) -> list[Sliding]:
    rank, windows = _rank(x), []
    for axis in range(rank):
        size, step, spacing = (
            x.shape[2 + axis],
            strides[axis] if strides else 1,
            dilations[axis] if dilations else 1,
        )
        before, after = pads[axis::rank] if pads and auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((-(-size // step) - 1) * step + (kernel[axis] - 1) * spacing + 1 - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(Sliding(size, kernel[axis], step, before, after, spacing, bool(ceil)))
    return windows


def _options(windows: Sequence[Sliding], *names: str) -> list[list[int]]:
    return [[getattr(window, name) for window in windows] for name in names]


def _torch_can_pool(windows: Sequence[Sliding]) -> bool:
    return all(window.before == window.after <= window.kernel // 2 for window in windows)


def _taps(window: Sliding) -> tuple[Array, Array]:
    """Each window's positions, and which of them are inside the input."""
    starts = np.arange(window.count) * window.stride - window.before
    taps = starts[:, None] + np.arange(window.kernel) * window.dilation
    inside = (taps >= 0) & (taps < window.size)
    if not inside.any(1).all():
        raise Refusal("a window that holds only padding is not supported")
    return taps, inside


@operator("Conv", auto_pad=_AUTO_PADS, kernel_shape=None)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Option = None,
    group: int = 1,
    pads: Option = None,
    strides: Option = None,
) -> Tensor:
    windows = _windows(x, weight.shape[2:], strides, dilations, pads, auto_pad, 0)
    steps, before, after, spacings = _options(windows, "stride", "before", "after", "dilation")
    if before != after:
        x, before = F.pad(x, [n for window in windows[::-1] for n in (window.before, window.after)]), [0]
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(windows) - 1]
    return convolve(x, weight, bias, steps, before, spacings, group)


@operator("ConvTranspose", auto_pad=_AUTO_PADS, kernel_shape=None)
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Option = None,
    group: int = 1,
    output_padding: Option = None,
    output_shape: Option = None,
    pads: Option = None,
    strides: Option = None,
) -> Tensor:
    rank = _rank(x)
    strides, extras = strides or [1] * rank, output_padding or [0] * rank
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
    full = convolve(x, weight, None, strides, 0, 0, group, dilations or 1)
    amounts = []
    for axis in reversed(range(rank)):
        before, after = pads[axis::rank] if pads and auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[axis - rank] if output_shape else x.shape[2 + axis] * strides[axis]
            total = full.shape[2 + axis] + extras[axis] - size
            if total < 0 and not output_shape:
                raise Refusal("auto_pad with a stride above the kernel's size is not supported")
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        amounts += [-before, extras[axis] - after]
    result = F.pad(full, amounts)
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


@operator("MaxPool", auto_pad=_AUTO_PADS, storage_order=None)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Option = None,
    pads: Option = None,
    strides: Option = None,
) -> Tensor:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if _torch_can_pool(windows):
        pool: Any = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(windows) - 1]
        result: Tensor = pool(
            x, *_options(windows, "kernel", "stride", "before", "dilation"), bool(ceil_mode)
        )
        return result
    for axis, window in enumerate(windows, start=2):
        taps, inside = _taps(window)
        last_inside = np.where(inside, taps, 0).max(1, keepdims=True)  # twice in a maximum does no harm
        x = take(x, axis, np.where(inside, taps, last_inside)).amax(axis + 1)
    return x


@operator("AveragePool", auto_pad=_AUTO_PADS)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Option = None,
    pads: Option = None,
    strides: Option = None,
) -> Tensor:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if _torch_can_pool(windows) and all(w.dilation == 1 and w.kernel <= w.size for w in windows):
        pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(windows) - 1]
        kernel, steps, before = _options(windows, "kernel", "stride", "before")
        return pool(x, kernel, steps, before, bool(ceil_mode), bool(count_include_pad))
    for axis, window in enumerate(windows, start=2):
        taps, inside = _taps(window)
        if count_include_pad and window.dilation > 1 and taps.max() >= window.size + window.after:
            raise Refusal("runtimes disagree on how many elements a dilated window beyond the padding counts")
        counted = taps < window.size + window.after if count_include_pad else inside
        x = _mixed(
            x, axis, (taps[..., None] == np.arange(window.size)).sum(1) / counted.sum(1, keepdims=True)
        )
    return x


@operator(
    "Resize",
    coordinate_transformation_mode=_COORDINATES,
    keep_aspect_ratio_policy=("stretch",),
    extrapolation_value=None,
)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Sizes = None,
    sizes: Sizes = None,
    *,
    antialias: int = 0,
    axes: Option = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    for axis, target in zip(axes or range(x.ndim), sizes or scales, strict=True):
        size, unchanged = x.shape[axis], x.shape[axis] if sizes else 1
        if target == unchanged:
            continue
        if coordinate_transformation_mode == "align_corners" and not sizes and size * target % 1:
            raise Refusal("runtimes disagree on align_corners with a scale that gives no whole size")
        matrix = _resizing_matrix(
            int(size),
            int(target) if sizes else float(target),
            antialias=antialias,
            coordinate_transformation_mode=coordinate_transformation_mode,
            cubic_coeff_a=cubic_coeff_a,
            exclude_outside=exclude_outside,
            mode=mode,
            nearest_mode=("ceil" if target < unchanged else "floor")
            if nearest_mode == "opset10"
            else nearest_mode,
        )
        x = _mixed(x, axis % x.ndim, matrix)
    return x


@functools.lru_cache(maxsize=64, typed=True)
def _resizing_matrix(size: int, target: float, **attributes: Any) -> Array:
    """What the reference implementation makes of the identity. `target` is a size if it is an int."""
    node = helper.make_node("Resize", [], ["matrix"], axes=[0], **attributes)
    amounts = [None, np.array([target])] if isinstance(target, int) else [np.array([target], np.float32)]
    return evaluate(node, _RESIZE_OPSET, [np.eye(size), None, *amounts])[0]
