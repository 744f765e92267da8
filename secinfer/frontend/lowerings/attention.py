"""Softmax and attention."""

import math
from typing import Any

import torch
from torch import Tensor

from secinfer.frontend import affine, logic, masks
from secinfer.frontend.builder import Builder, View, row_major
from secinfer.frontend.graph import Empty, LogSoftmax, Softmax
from secinfer.frontend.lowerings.registry import Arguments, aten, lowers


def _softmax(builder: Builder, scores: View, all_infinite: Empty) -> View:
    """Along the last axis. `all_infinite` is for a row of minus infinities."""
    masked = masks.split(builder, scores)
    if not masked:
        return affine.along_rows(builder, scores, Softmax)
    empty = Empty.UNIFORM if math.isfinite(masked.fill) else Empty.UNDEFINED
    sources = [builder.node_of(masked.finite), builder.node_of(masked.hidden)]
    fields: dict[str, Any] = {
        "length": scores.shape[-1],
        "empty": all_infinite if masked.fill == -math.inf else empty,
    }
    return View.of(
        builder.emit(Softmax, sources, scores.addresses.numel(), **fields), row_major(scores.shape)
    )


def _axis_last(view: View, dim: int) -> View:
    return View(torch.atleast_1d(view.addresses).transpose(dim, -1))


@lowers(aten.softmax, aten._softmax)
def softmax(builder: Builder, scores: View, dim: int, *_: Any) -> View:
    return _axis_last(_softmax(builder, _axis_last(scores, dim), Empty.UNDEFINED), dim)


@lowers(aten.log_softmax, aten._log_softmax)
def log_softmax(builder: Builder, scores: View, dim: int, *_: Any) -> View:
    return _axis_last(affine.along_rows(builder, _axis_last(scores, dim), LogSoftmax), dim)


def _attended_axes(arguments: Arguments) -> list[int]:
    return [-3, -2, -1] if arguments["enable_gqa"] else [-2, -1]


@lowers(aten.scaled_dot_product_attention, acts_on=_attended_axes)
def attention(
    builder: Builder,
    query: View | Tensor,
    key: View | Tensor,
    value: View | Tensor,
    mask: View | Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> View:
    if enable_gqa:
        key, value = (_for_each_head(side, query.shape[-3]) for side in (key, value))
    if isinstance(key, View):
        scores = affine.matmul(builder, query, View(key.addresses.mT))
    else:
        scores = affine.matmul(builder, affine.as_view(builder, query), key.mT)
    scores = affine.multiply(builder, scores, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = logic.select(
            builder, torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), scores, -math.inf
        )
    if mask is not None and builder.dtypes["attn_mask"] == torch.bool:
        scores = logic.select(builder, mask, scores, -math.inf)
    elif mask is not None:
        scores = affine.add(builder, scores, mask)
    return affine.matmul(builder, _softmax(builder, scores, Empty.ZEROS), value)


def _for_each_head(side: View | Tensor, heads: int) -> View | Tensor:
    def repeated(x: Tensor) -> Tensor:
        return x.repeat_interleave(heads // x.shape[-3], -3)

    return side.moved(repeated) if isinstance(side, View) else repeated(side)
