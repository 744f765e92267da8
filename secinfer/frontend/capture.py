"""Runs and exports a model as a function from flat tensors to flat tensors."""

import builtins
import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import Dim, ExportedProgram
from torch.fx.traceback import preserve_node_meta
from torch.utils._pytree import tree_flatten

from secinfer.errors import RangeError, UnsupportedModelError
from secinfer.frontend.decompose import Substitutes, decomposed
from secinfer.frontend.exported import Exported
from secinfer.frontend.functional import functional
from secinfer.frontend.locate import Locator
from secinfer.frontend.reads import ValueReads
from secinfer.frontend.shortcuts import Shortcuts
from secinfer.frontend.signature import CONSTANT_TYPES, Structure
from secinfer.ops.heap import collector_paused


@dataclass(frozen=True)
class Capture:
    """An exported call, in functional aten operations."""

    program: ExportedProgram
    literals: set[str]  # the names of the constants that are public
    arguments: Structure
    results: Structure  # its tensors are the program's outputs
    locator: Locator
    problems: list[str]  # found on the way; the program is only fit to look for more
    repeatable: bool  # export cannot see state or randomness that lives in Python


class ExportFailure(Exception):
    """The model runs, but cannot be exported like this."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(*problems)
        self.problems = problems


def refuse(
    problems: Iterable[str], cause: BaseException | None = None, guide: str = "docs/operations.md"
) -> NoReturn:
    lines = "".join(f"\n  - {problem}" for problem in dict.fromkeys(problems))
    advice = f"Change these places, or move them outside the compiled model. See {guide}."
    raise UnsupportedModelError(f"The model cannot run securely:{lines}\n{advice}") from cause


def scratch_copy(model: nn.Module) -> nn.Module:
    """A module to run and export, since a run can change it."""
    with _quiet():
        scratch = copy.deepcopy(model)
    # Export may write a plain one-element tensor into the graph as a public number, but never a buffer.
    for module in scratch.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor) and value.numel() == 1:
                delattr(module, name)
                module.register_buffer(name, value)
        # Hugging Face's language models would return a cache, which is of no use where calls keep no state.
        config: Any = getattr(module, "config", None)
        if getattr(config, "use_cache", False):
            config.use_cache = False
    return scratch


def run(model: nn.Module, arguments: Structure, tensors: Sequence[Tensor]) -> Any:
    """The model's result. What the model refuses is a TypeError or a ValueError."""
    args, kwargs = arguments.filled([tensor.clone() for tensor in tensors])
    try:
        with torch.random.fork_rng(devices=[]), _quiet(), Substitutes():
            return model(*args, **kwargs)
    except UnsupportedModelError:
        raise
    except Exception as error:
        if isinstance(error, IndexError) and "out of range in self" in str(error):
            raise RangeError("A token id or a position is outside the model's embedding table.") from error
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"The model itself refuses these arguments: {error}") from error


def agree(actual: Any, expected: Any, rounding: float = 1e-5) -> bool:
    """Whether two results have the same structure and shapes, and the same values up to rounding."""
    (leaves, tree), (expected_leaves, expected_tree) = tree_flatten(actual), tree_flatten(expected)
    return tree == expected_tree and all(
        _leaves_agree(*pair, rounding) for pair in zip(leaves, expected_leaves, strict=True)
    )


def _leaves_agree(actual: Any, expected: Any, rounding: float) -> bool:
    if not isinstance(expected, Tensor):
        return repr(actual) == repr(expected)
    if not isinstance(actual, Tensor) or actual.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return bool((actual == expected).all())
    tolerance = max(rounding, 2 * torch.finfo(expected.dtype).eps)
    got, wanted = (tensor.double().nan_to_num(0, 0, 0) for tensor in (actual, expected))
    return bool(torch.dist(got, wanted) <= tolerance * wanted.square().sum().sqrt())


def capture(model: nn.Module, arguments: Structure, tensors: Sequence[Tensor]) -> Capture:
    """Export a call, with one dynamic size shared by the batch axes of `arguments`."""
    locator = Locator(model)
    reads = ValueReads(locator)
    with reads:
        first = run(model, arguments, tensors)  # fake tensors let through much that real ones refuse
    repeatable = agree(first, run(model, arguments, tensors))
    results = []

    def call(fakes: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = arguments.filled(fakes)
        with Substitutes(), reads, locator, _symbolic_len(), Shortcuts():  # type: ignore[no-untyped-call]
            leaves, tree = tree_flatten(model(*args, **kwargs))
        results.append(Structure(tree, tuple(leaves)))
        return _tensors_among(leaves)

    flat = _Flat(model, call)
    batch = Dim("batch", min=2)  # a named Dim makes export fail on any further condition on its size
    dynamic = tuple({slot.batch.axis: batch} if slot.batch else None for slot in arguments.slots)
    try:
        with _quiet(), collector_paused(), preserve_node_meta():
            program = torch.export.export(flat, (tuple(tensors),), dynamic_shapes=(dynamic,), strict=False)
            literals = Exported(program).literals()
            program = decomposed(functional(program))
    except Exception as error:
        where = locator.of_error(error).where
        summary = str(error).strip().partition("\n")[0]
        raise ExportFailure([*reads.problems, f"{where}: cannot be exported: {summary}"]) from error
    return Capture(program, literals, arguments, results[-1], locator, reads.problems, repeatable)


class _Flat(nn.Module):
    """Shows export only tensors, so that it needs to know nothing of the call's structure."""

    def __init__(self, model: nn.Module, call: Callable[[Sequence[Tensor]], list[Tensor]]) -> None:
        super().__init__()
        self.model = model  # so that export finds the weights
        self.call = call

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self.call(tensors)


def _tensors_among(results: Sequence[Any]) -> list[Tensor]:
    for leaf in results:
        if not isinstance(leaf, (Tensor, *CONSTANT_TYPES)):
            raise TypeError(
                f"it returns a {type(leaf).__name__}; return tensors in tuples, lists, dicts, "
                "or a class given to torch.export.register_dataclass"
            )
    return [leaf for leaf in results if isinstance(leaf, Tensor)]


@contextlib.contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python makes len(x) an int, which would fix the batch size. Export treats min and max like this too."""
    plain_len = builtins.len

    def symbolic_len(sized: Any, /) -> int:
        return sized.shape[0] if isinstance(sized, FakeTensor) and sized.ndim else plain_len(sized)

    builtins.len = symbolic_len
    try:
        yield
    finally:
        builtins.len = plain_len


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
