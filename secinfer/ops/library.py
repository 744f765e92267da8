"""Loads the compiled kernels, and chooses their instruction set."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

importlib.import_module("secinfer._kernels")
kernels = torch.ops.secinfer


def instruction_sets() -> list[str]:
    """Those that this processor runs, slowest first. The last is the default."""
    return str(kernels.instruction_sets()).split()


@contextmanager
def instruction_set(name: str) -> Iterator[None]:
    """Force one instruction set throughout this process. All give the same bits."""
    names = instruction_sets()
    if name not in names:
        raise ValueError(f"This processor runs {', '.join(names)}, not {name!r}.")
    kernels.use_instruction_set(names.index(name))
    try:
        yield
    finally:
        kernels.use_instruction_set(len(names) - 1)
