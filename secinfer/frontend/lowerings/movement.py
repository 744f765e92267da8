"""Operations that only move elements. Each is lowered by running it on addresses."""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, View
from secinfer.frontend.lowerings.registry import Arguments, Axes, Kind, aten, last_axes, lowers, no_axis


def _move(operation: Any, builder: Builder, *args: Any, **kwargs: Any) -> Any:
    """Move the addresses. Constants among the operands take the same path and come back as a bias."""

    def addresses(operand: View | Tensor) -> Tensor:
        return (operand if isinstance(operand, View) else View.zeros(operand.shape)).addresses.contiguous()

    def constants(operand: View | Tensor) -> Tensor:
        return torch.zeros(operand.shape, dtype=dtype) if isinstance(operand, View) else operand.to(dtype)

    moved = tree_map_only(Tensor, View, operation(*tree_map_only((View, Tensor), addresses, args), **kwargs))
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor) and leaf.numel()]
    if not tensors:
        return moved
    dtype = torch.float64 if any(tensor.is_floating_point() for tensor in tensors) else torch.int64
    return affine.add(builder, moved, operation(*tree_map_only((View, Tensor), constants, args), **kwargs))


def _moves(*operations: Any, acts_on: Axes | None = None, kind: Kind = Kind.GENERAL) -> None:
    for operation in operations:
        lowers(operation, acts_on=acts_on, kind=kind)(functools.partial(_move, operation))


def _sliced_axis(arguments: Arguments) -> Iterable[int]:
    """Indexing such as x[:, 0] takes a whole slice of the batch axis, which changes nothing."""
    start, end, step = arguments["start"], arguments["end"], arguments["step"]
    whole = start in (None, 0) and end in (None, sys.maxsize) and step == 1
    return () if whole else (arguments["dim"],)


def _replaced_axis(arguments: Arguments) -> Iterable[int] | None:
    """`dim` means nothing for the source, which lacks that axis, so ask whether it is the target's batch."""
    return None if isinstance(arguments["self"].shape[arguments["dim"]], torch.SymInt) else ()


def _padded_axes(arguments: Arguments) -> Iterable[int]:
    return [-1 - side // 2 for side, amount in enumerate(arguments["pad"]) if amount]


_moves(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze, kind=Kind.RESHAPE)
_moves(aten.reshape, aten.flatten.using_ints, aten.unflatten.int, kind=Kind.RESHAPE)
_moves(aten.movedim, aten.numpy_T, aten.mT, acts_on=no_axis)
_moves(aten.permute, aten.transpose.int, aten.t, aten.expand, aten.repeat, acts_on=no_axis)
_moves(aten.stack, aten.hstack, aten.vstack, aten.dstack, aten.tile, acts_on=no_axis)
_moves(aten.slice.Tensor, aten.slice_scatter, acts_on=_sliced_axis)
_moves(aten.select_scatter, acts_on=_replaced_axis)
_moves(aten.select.int, aten.split.Tensor, aten.split_with_sizes, aten.chunk, aten.unbind.int)
_moves(aten.cat, aten.concat, aten.concatenate, aten.flip, aten.roll, aten.rot90)
_moves(aten.unfold, aten.diagonal, aten.repeat_interleave.self_int)
_moves(aten.reflection_pad1d, aten.replication_pad1d, acts_on=last_axes(1))
_moves(aten.reflection_pad2d, aten.replication_pad2d, acts_on=last_axes(2))
_moves(aten.reflection_pad3d, aten.replication_pad3d, acts_on=last_axes(3))
_moves(aten.tril, aten.triu, acts_on=last_axes(2))
_moves(aten.pixel_shuffle, aten.pixel_unshuffle, acts_on=last_axes(3))
_moves(aten.channel_shuffle, acts_on=lambda _: (1,))


@lowers(aten.alias, aten.clone, aten.contiguous, aten.detach, acts_on=no_axis)
@lowers(aten.to.dtype, aten.to.device, aten.to.dtype_layout, aten._to_copy, aten.type_as, acts_on=no_axis)
def same(builder: Builder, view: View | Tensor, *_: Any, **options: Any) -> View | Tensor:
    return view


@lowers(aten.copy.default, aten.fill, acts_on=no_axis)
def overwrite(builder: Builder, target: View | Tensor, source: Operand, *_: Any) -> View | Tensor:
    if isinstance(source, View):
        return View(source.addresses.expand(target.shape))
    return affine.weight_of(source).expand(target.shape)


@lowers(aten.pad, acts_on=_padded_axes)
def pad(builder: Builder, view: View, amounts: Sequence[int], mode: str, value: float | None) -> View:
    padded = View(F.pad(view.addresses, amounts, mode))
    if not value:
        return padded
    return affine.add(builder, padded, F.pad(torch.zeros(view.shape).double(), amounts, value=value))


@lowers(aten.constant_pad_nd, acts_on=_padded_axes)
def constant_pad(builder: Builder, view: View, amounts: Sequence[int], value: float) -> View:
    return pad(builder, view, amounts, "constant", value)


def _from_shape(operation: Any, builder: Builder, view: View, *args: Any, **kwargs: Any) -> Any:
    return operation(torch.zeros(view.shape, dtype=torch.float64), *args, **kwargs)


for _operation in (
    *(aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like),
    *(aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty),
):
    lowers(_operation, kind=Kind.SHAPE_ONLY)(functools.partial(_from_shape, _operation))
