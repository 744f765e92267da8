"""The example call: its possible batch axes, and copies of it at other batch sizes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path

from secinfer.frontend.declared import positional_names
from secinfer.frontend.signature import CONSTANT_TYPES, BatchAxis, Slot, Structure


class Call:
    def __init__(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        entries, self._tree = tree_flatten_with_path((args, kwargs))
        self._leaves = [leaf for _, leaf in entries]
        self._tensors: list[Tensor] = []
        self.names: list[str] = []
        for path, leaf in entries:
            name = _name(model, path)
            if isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_complex():
                self._tensors.append(leaf.detach())
                self.names.append(name)
            elif not isinstance(leaf, CONSTANT_TYPES):
                raise TypeError(
                    f"Argument {name} is a {type(leaf).__name__}. Pass dense real tensors and plain "
                    "constants, alone or in tuples, lists and dicts. torch.as_tensor converts an array."
                )
        if not self._tensors:
            raise TypeError("The call has no tensor among its arguments.")
        self._model_dtypes = _floating(list(model.parameters())) or _floating(list(model.buffers()))
        dtypes = self._model_dtypes or _floating(self._tensors)
        self.weight_dtype = torch.float64 if torch.float64 in dtypes else torch.float32

    def unbatched(self) -> Structure:
        return self._with_axes([None] * len(self._tensors))

    def batched_first(self, names: Sequence[str]) -> Structure:
        """With a batch along the first axis of those arguments."""
        return self._with_axes([0 if name in names else None for name in self.names])

    def batched(self) -> Iterator[Structure]:
        """A guess at all the batch axes for each axis of the first tensor that has any, likeliest first."""
        shapes = [tuple(tensor.shape) for tensor in self._tensors]
        for axis, samples in enumerate(next(filter(None, shapes), ())):
            axes = [_axis_of_length(shape, samples, preferred=axis) for shape in shapes]
            yield self._with_axes(axes)
            if sum(found is not None for found in axes) > 1:
                # The others may be shared, and as long as the batch by chance.
                first = shapes.index(next(filter(None, shapes)))
                yield self._with_axes([axis if at == first else None for at in range(len(shapes))])

    def resized(self, arguments: Structure, samples: int) -> list[Tensor]:
        """Fresh tensors for the model, with the example's samples cut or repeated to `samples`."""
        tensors = []
        for tensor, slot in zip(self._tensors, arguments.slots, strict=True):
            fresh = torch.zeros(slot.shape_for(samples), dtype=self._model_dtype(slot.dtype))
            if slot.batch and tensor.numel():
                picks = torch.arange(samples, device=tensor.device) % tensor.shape[slot.batch.axis]
                tensor = tensor.index_select(slot.batch.axis, picks)
            tensors.append(fresh.copy_(tensor) if tensor.numel() else fresh)
        return tensors

    def random_sample(self, arguments: Structure) -> list[Tensor]:
        """One sample for the model. The example itself may be empty, or all zeros."""
        generator = torch.Generator().manual_seed(0)
        tensors = []
        for slot in arguments.slots:
            noise = torch.zeros(slot.shape) if slot.mask else torch.randn(slot.shape, generator=generator)
            tensors.append(
                (noise if slot.dtype.is_floating_point else noise > 0).to(self._model_dtype(slot.dtype))
            )
        return tensors

    def result_dtype(self, traced: torch.dtype) -> torch.dtype:
        """Floating results follow an argument that had to be converted for the model."""
        converted = [dtype for dtype in _floating(self._tensors) if dtype != self._model_dtype(dtype)]
        return converted[0] if converted and traced.is_floating_point else traced

    def _model_dtype(self, dtype: torch.dtype) -> torch.dtype:
        is_foreign = dtype.is_floating_point and self._model_dtypes and dtype not in self._model_dtypes
        return self._model_dtypes[0] if is_foreign else dtype

    def _with_axes(self, axes: Sequence[int | None]) -> Structure:
        slots = [
            Slot(
                tuple(1 if at == axis else size for at, size in enumerate(tensor.shape)),
                tensor.dtype,
                None if axis is None else BatchAxis(axis),
                _is_mask(tensor),
            )
            for tensor, axis in zip(self._tensors, axes, strict=True)
        ]
        return Structure(self._tree, tuple(self._leaves)).with_slots(slots)


def _floating(tensors: Sequence[Tensor]) -> list[torch.dtype]:
    return [tensor.dtype for tensor in tensors if tensor.is_floating_point()]


def _is_mask(tensor: Tensor) -> bool:
    tensor = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]  # undo any expand
    return bool(tensor.isneginf().any() and (tensor.isneginf() | (tensor == 0)).all())


def _axis_of_length(shape: tuple[int, ...], length: int, preferred: int) -> int | None:
    axes = [axis for axis, size in enumerate(shape) if size == length]
    return preferred if preferred in axes else next(iter(axes), None)


def _name(model: nn.Module, path: Sequence[Any]) -> str:
    """A leaf's name, which is the same whether its argument is passed by position or by keyword."""
    group, argument, *rest = path
    if group.idx == 1:
        name = argument.key
    else:
        named, _ = positional_names(model)
        name = named[argument.idx] if argument.idx < len(named) else f"args[{argument.idx}]"
    return f"{name}{keystr(tuple(rest))}"
