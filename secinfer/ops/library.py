"""Loads the compiled kernels, and chooses their instruction set."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch


def load_kernels(name: str) -> bool:
    """Whether that library was built. It only registers ops, so building it takes no Python headers."""
    library = importlib.util.find_spec(f"secinfer.{name}")
    if library:
        torch.ops.load_library(library.origin)
    return library is not None


if not load_kernels("_kernels"):
    raise ImportError("secinfer's kernels are not built. Install it with pip, or use ./run in a checkout.")
kernels = torch.ops.secinfer

Fake = TypeVar("Fake", bound=Callable[..., object])


def fakes(*names: str) -> Callable[[Fake], Fake]:
    """Register a function as these ops' fake kernel, which gives their results' shapes and types."""

    def register(fake: Fake) -> Fake:
        for name in names:
            torch.library.register_fake(f"secinfer::{name}", fake)
        return fake

    return register


def fake_in_place(*names: str) -> None:
    """For ops that only write into their arguments, and so have no result to describe."""
    fakes(*names)(lambda *_: None)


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
