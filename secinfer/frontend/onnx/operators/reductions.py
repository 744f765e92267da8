"""Reductions over whole axes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.operators.registry import Positions, operator

_REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "Sum": lambda x, axes: x.sum(axes),
    "Mean": lambda x, axes: x.mean(axes),
    "Max": lambda x, axes: x.amax(axes),
    "Min": lambda x, axes: x.amin(axes),
    "L1": lambda x, axes: x.abs().sum(axes),
    "L2": lambda x, axes: x.square().sum(axes).sqrt(),
    "SumSquare": lambda x, axes: x.square().sum(axes),
    "LogSum": lambda x, axes: x.sum(axes).log(),
    "LogSumExp": lambda x, axes: x.logsumexp(axes),
}


def _reduce(
    name: str, x: Tensor, axes: Positions = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if 0 in x.shape:
        raise Refusal("an empty tensor is not supported")
    if name == "Mean" and not x.is_floating_point():
        raise Refusal("a mean of integers is not supported")
    if not axes and (noop_with_empty_axes or not x.ndim):
        return _REDUCTIONS[name](x.unsqueeze(-1), [-1]).to(x.dtype)
    axes = sorted({axis % x.ndim for axis in axes or range(x.ndim)})
    result = _REDUCTIONS[name](x, axes).to(x.dtype)
    for axis in axes if keepdims else ():
        result = result.unsqueeze(axis)
    return result


def _find(function: Callable[..., Tensor], x: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    return function(x, axis, bool(keepdims))


for _name in _REDUCTIONS:
    operator(f"Reduce{_name}")(partial(_reduce, _name))
operator("ArgMax", select_last_index=(0,))(partial(_find, torch.argmax))
operator("ArgMin", select_last_index=(0,))(partial(_find, torch.argmin))


@operator("CumSum")
def running_total(x: Tensor, axis: Positions, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (axis,) = axis if isinstance(axis, list) else [axis]
    totals = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return (totals - x if exclusive else totals).to(x.dtype)


@operator("GlobalAveragePool")
def global_average(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True)
