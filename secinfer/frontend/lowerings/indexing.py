"""Indexing by public indices, and looking up secret ones in a table of weights."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Refusal, View, row_major
from secinfer.frontend.graph import Embedding
from secinfer.frontend.lowerings.registry import Arguments, aten, lowers

Indices = Sequence[View | Tensor | None]


def _indexed_axes(arguments: Arguments) -> Iterable[int]:
    return [axis for axis, index in enumerate(arguments["indices"]) if index is not None]


@lowers(aten.index.Tensor, acts_on=_indexed_axes)
def index(builder: Builder, source: View | Tensor, indices: Indices) -> View:
    if isinstance(source, View):
        return View(aten.index(source.addresses, _all_public(builder, indices)))
    if len(indices) > 1 or not isinstance(indices[0], View):
        raise Refusal("only the first axis of a weight can have secret indices")
    return embedding(builder, source, indices[0])


@lowers(aten.index_select)
def index_select(builder: Builder, source: View | Tensor, dim: int, chosen: View | Tensor) -> View:
    return index(builder, source, [*[None] * (dim % source.ndim), chosen])


@lowers(aten.gather.default)
def gather(builder: Builder, source: View | Tensor, dim: int, chosen: View | Tensor, **_: Any) -> View:
    if isinstance(source, Tensor) and source.numel() == source.shape[dim]:
        return embedding(builder, source.flatten(), chosen)
    return View(affine.as_view(builder, source).addresses.gather(dim, _public(builder, chosen)))


@lowers(aten.index_put, acts_on=_indexed_axes)
def index_put(
    builder: Builder, target: View | Tensor, indices: Indices, values: View | Tensor, accumulate: bool
) -> View:
    if accumulate:
        raise Refusal("accumulating into indexed places is not supported")
    before, new = (affine.as_view(builder, part).addresses for part in (target, values))
    return View(aten.index_put(before.contiguous(), _all_public(builder, indices), new))


def _table_axis(arguments: Arguments) -> Iterable[int] | None:
    """The ids' own axes stay apart, so ask only whether the table's rows are the batch."""
    return None if isinstance(arguments["weight"].shape[0], torch.SymInt) else ()


@lowers(aten.embedding, acts_on=_table_axis)
def embedding(builder: Builder, table: View | Tensor, tokens: View | Tensor, *_: Any) -> View:
    if isinstance(table, View) or not isinstance(tokens, View):
        return index(builder, table, [tokens])
    builder.bound_input(tokens, len(table) - 1)
    shape = (*tokens.shape, *table.shape[1:])
    weight = table.reshape(len(table), -1).to(
        torch.promote_types(table.dtype, torch.float32 if table.is_floating_point() else torch.int64)
    )
    node = builder.emit(Embedding, [builder.node_of(tokens)], math.prod(shape), weight=weight)
    return View.of(node, row_major(shape))


def _public(builder: Builder, index: View | Tensor) -> Tensor:
    if not (isinstance(index, Tensor) and builder.is_public(index)):
        raise Refusal(
            "this tensor of indices is secret, and cannot steer data; use a list, slices or torch.arange"
        )
    return index


def _all_public(builder: Builder, indices: Indices) -> list[Tensor | None]:
    return [None if index is None else _public(builder, index) for index in indices]
