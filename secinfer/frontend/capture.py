"""Runs and exports a model as a function from flat tensors to flat tensors."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_flatten

from secinfer.errors import UnsupportedModelError
from secinfer.frontend.locate import WRAPPED, Locator
from secinfer.frontend.reads import ValueReads
from secinfer.frontend.signature import CONSTANT_TYPES, Structure


@dataclass(frozen=True)
class Capture:
    """An exported call, in functional aten operations."""

    program: ExportedProgram
    results: Structure  # its tensors are the program's outputs
    locator: Locator
    problems: list[str]  # found on the way; the program is only fit to look for more


class ExportFailure(Exception):
    """The model runs, but cannot be exported like this."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(*problems)
        self.problems = problems


def refuse(problems: Iterable[str], cause: BaseException | None = None) -> NoReturn:
    lines = "".join(f"\n  - {problem}" for problem in dict.fromkeys(problems))
    advice = "Change these places, or move them outside the compiled model. See docs/operations.md."
    raise UnsupportedModelError(f"The model cannot run securely:{lines}\n{advice}") from cause


def run(model: nn.Module, arguments: Structure, tensors: Sequence[Tensor]) -> Any:
    """The model's result. What the model refuses is a TypeError or a ValueError."""
    args, kwargs = arguments.filled([tensor.clone() for tensor in tensors])
    try:
        with torch.random.fork_rng(devices=[]), _quiet():
            return model(*args, **kwargs)
    except Exception as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"The model itself refuses these arguments: {error}") from error


def capture(model: nn.Module, arguments: Structure, tensors: Sequence[Tensor]) -> Capture:
    """Export a call, with one dynamic size shared by the batch axes of `arguments`."""
    locator = Locator(model)
    reads = ValueReads(locator)
    with reads:
        run(model, arguments, tensors)  # fake tensors let through much that real ones refuse
    flat = _Flat(model, arguments, reads)
    batch = Dim("batch", min=2)  # a named Dim makes export fail on any further condition on its size
    dynamic = tuple({slot.batch.axis: batch} if slot.batch else None for slot in arguments.slots)
    try:
        with _quiet():
            program = torch.export.export(flat, (tuple(tensors),), dynamic_shapes=(dynamic,), strict=False)
            program = program.run_decompositions({})
    except Exception as error:
        where = locator.frames(traceback.walk_tb(error.__traceback__))
        summary = str(error).strip().partition("\n")[0]
        raise ExportFailure([*reads.problems, f"{where}: cannot be exported: {summary}"]) from error
    return Capture(program, flat.results(), locator, reads.problems)


class _Flat(nn.Module):
    """Shows export only tensors, so that it needs to know nothing of the call's structure."""

    def __init__(self, model: nn.Module, arguments: Structure, reads: ValueReads) -> None:
        super().__init__()
        self.add_module(WRAPPED, model)
        # Export undoes changes to attributes, so the state lives in closures.
        seen: list[Structure] = []

        def call(tensors: Sequence[Tensor]) -> list[Any]:
            args, kwargs = arguments.filled(tensors)
            with reads:
                leaves, tree = tree_flatten(self.get_submodule(WRAPPED)(*args, **kwargs))
            seen.append(Structure(tree, tuple(leaves)))
            return leaves

        self.call = call
        self.results = lambda: seen[-1]

    def forward(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        leaves = self.call(tensors)
        for leaf in leaves:
            if not isinstance(leaf, (Tensor, *CONSTANT_TYPES)):
                raise TypeError(
                    f"it returns a {type(leaf).__name__}; return tensors in tuples, lists, dicts, "
                    "or a class given to torch.export.register_dataclass"
                )
        return tuple(leaf for leaf in leaves if isinstance(leaf, Tensor))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Attempts are expected to fail, and export logs, warns and prints when they do."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
