"""Between a model's own arguments and results, and the graph's [samples, size] tensors."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

CONSTANT_TYPES = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device)
"""What may stand beside tensors in arguments and results. Any other object could hide a tensor."""


@dataclass(frozen=True)
class BatchAxis:
    """Where the sample's number lives in a tensor: the axis unflattens to [outer, samples, inner]."""

    axis: int
    outer: int = 1
    inner: int = 1


@dataclass(frozen=True)
class Slot:
    """A tensor among the arguments or results. One with no batch axis is the same for every sample."""

    shape: tuple[int, ...]  # for one sample
    dtype: torch.dtype
    batch: BatchAxis | None
    mask: bool = False  # it holds only zeros and minus infinities, and the graph reads those as 0 and 1

    def shape_for(self, samples: int) -> tuple[int, ...]:
        if self.batch is None:
            return self.shape
        axis = self.batch.axis
        return (*self.shape[:axis], self.shape[axis] * samples, *self.shape[axis + 1 :])

    def to_rows(self, tensor: Tensor, samples: int) -> Tensor:
        size = math.prod(self.shape)
        if not size:
            return tensor.new_zeros(samples, 1)  # no node of a graph is empty
        if self.mask:
            tensor = torch.where(tensor == 0, 0.0, 2.0).masked_fill(tensor.isneginf(), 1)  # 2 is out of range
        if self.batch is None:
            return tensor.reshape(1, size).repeat(samples, 1)
        before, after = self._around(self.batch)
        return tensor.reshape(before, samples, after).transpose(0, 1).reshape(samples, size).contiguous()

    def from_rows(self, rows: Tensor) -> Tensor:
        rows = rows[:, : math.prod(self.shape)]
        if self.batch is None:
            return rows[0].reshape(self.shape)
        by_sample = rows.reshape(len(rows), *self._around(self.batch))
        return by_sample.transpose(0, 1).reshape(self.shape_for(len(rows)))

    def _around(self, batch: BatchAxis) -> tuple[int, int]:
        before = math.prod(self.shape[: batch.axis]) * batch.outer
        return before, batch.inner * math.prod(self.shape[batch.axis + 1 :])


@dataclass(frozen=True)
class Structure:
    """Nested tuples, lists and dicts whose leaves are slots for tensors, and constants."""

    tree: TreeSpec
    leaves: tuple[Any, ...]

    @property
    def slots(self) -> list[Slot]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Slot)]

    def with_slots(self, slots: Sequence[Slot]) -> "Structure":
        """The same structure with these in place of its tensors or slots."""
        return Structure(self.tree, self._replaced(slots))

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        return tree_unflatten(self._replaced(tensors), self.tree)

    def _replaced(self, items: Sequence[Any]) -> tuple[Any, ...]:
        remaining = iter(items)
        return tuple(next(remaining) if isinstance(leaf, Slot | Tensor) else leaf for leaf in self.leaves)


@dataclass(frozen=True)
class Signature:
    """The calls that a graph serves. If it is not `batched`, the whole call is its one sample."""

    arguments: Structure  # of (args, kwargs)
    results: Structure
    excluded: frozenset[int] = frozenset()  # batch sizes that need a trace of their own

    @property
    def batched(self) -> bool:
        return any(slot.batch for slot in self.arguments.slots)

    def matches(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the call differs from the traced one only in its values and its batch size."""
        leaves, tree = tree_flatten((tuple(args), dict(kwargs)))
        if tree != self.arguments.tree:
            return False
        pairs = list(zip(self.arguments.leaves, leaves, strict=True))
        if not all(_same_kind(expected, leaf) for expected, leaf in pairs):
            return False
        samples = self._samples(leaves)
        return samples not in self.excluded and all(
            leaf.shape == slot.shape_for(samples) for slot, leaf in pairs if isinstance(slot, Slot)
        )

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """One CPU [samples, size] tensor for each input of the graph. It may share the argument's memory."""
        leaves = tree_leaves((tuple(args), dict(kwargs)))
        samples = self._samples(leaves)
        return [
            slot.to_rows(leaf.detach().cpu(), samples)
            for slot, leaf in zip(self.arguments.leaves, leaves, strict=True)
            if isinstance(slot, Slot)
        ]

    def unflatten(self, outputs: Sequence[Tensor], device: torch.device | str) -> Any:
        """The model's result, from one [samples, size] tensor for each output of the graph."""
        return self.results.filled(
            [
                slot.from_rows(rows).to(device, slot.dtype, copy=True, memory_format=torch.contiguous_format)
                for slot, rows in zip(self.results.slots, outputs, strict=True)
            ]
        )

    def _samples(self, leaves: Sequence[Any]) -> int:
        for slot, leaf in zip(self.arguments.leaves, leaves, strict=True):
            if isinstance(slot, Slot) and slot.batch:
                return int(leaf.shape[slot.batch.axis])
        return 1


def _same_kind(expected: Any, leaf: Any) -> bool:
    if isinstance(expected, Slot):
        return isinstance(leaf, Tensor) and leaf.dtype == expected.dtype and leaf.ndim == len(expected.shape)
    # The types count because True == 1 == 1.0, and the text because NaN differs from itself.
    return type(leaf) is type(expected) and repr(leaf) == repr(expected)
