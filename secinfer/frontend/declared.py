"""Models that come from a file, which declares their inputs and names their parts."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Declared:
    dtype: torch.dtype
    shape: tuple[int | None, ...] | None  # None stands for any

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["any" if n is None else str(n) for n in self.shape]
        return f"{self.dtype} [{', '.join(sizes)}]"


class Labelled(nn.Module):
    """Errors give its label in place of a module path and a source line."""

    label: str


class DeclaredModel(Labelled):
    def __init__(self, label: str, inputs: Mapping[str, Declared]) -> None:
        super().__init__()
        self.label, self.inputs = label, dict(inputs)
        shapes = {name: declared.shape for name, declared in inputs.items()}
        self.is_fixed = all(shape is not None and None not in shape for shape in shapes.values())
        first_sizes = {name: shape and shape[0] for name, shape in shapes.items()}
        # The inputs whose batch the file fixes at 1. A larger batch means one run for each sample.
        self.single = [] if None in first_sizes.values() else [x for x, n in first_sizes.items() if n == 1]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, any_batch: bool) -> dict[str, Tensor]:
        """The arguments by name, if they are as declared."""
        given = dict(zip(self.inputs, args, strict=False)) | dict(kwargs)
        if given.keys() != self.inputs.keys() or len(args) + len(kwargs) != len(given):
            raise TypeError(f"{self.label} takes the inputs {list(self.inputs)}, in that order or by name.")
        for name, x in given.items():
            declared = self.inputs[name]
            if not isinstance(x, Tensor) or _kind(x.dtype) != _kind(declared.dtype):
                found = x.dtype if isinstance(x, Tensor) else type(x).__name__
                raise TypeError(f"Input {name!r} must be a tensor of {declared}, not {found}.")
            if declared.shape is None:
                continue
            sizes = (None, *declared.shape[1:]) if any_batch and name in self.single else declared.shape
            if x.ndim != len(sizes) or any(n is not None and n != x.shape[at] for at, n in enumerate(sizes)):
                expected = Declared(declared.dtype, sizes)
                raise ValueError(f"Input {name!r} must be {expected}, and has the shape {list(x.shape)}.")
        if len({len(given[name]) for name in self.single}) > 1:
            raise ValueError(f"The inputs {self.single} must have the same number of samples.")
        return given


def _kind(dtype: torch.dtype) -> torch.dtype:
    """Any floating type is converted to the declared one."""
    return torch.float32 if dtype.is_floating_point else dtype


def positional_names(model: nn.Module) -> tuple[list[str], bool]:
    """The names of the arguments that can be passed by position, and whether more can follow."""
    if isinstance(model, DeclaredModel):
        return list(model.inputs), False
    parameters = inspect.signature(model.forward).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return names, any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
