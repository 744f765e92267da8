"""Finds every place where the model reads a tensor's value into Python, as a branch on data does.

Export stops at the first of them. Here a real run records what each read gave, and the export is given
the same answers, so that it reaches the end and one error can list everything.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from secinfer.frontend.locate import Locator

BRANCHES = "branches on a tensor's value, which would reveal it"
READS = "reads a tensor's value into Python, which would reveal it"

_REASONS: dict[Any, str] = {
    **dict.fromkeys((Tensor.__bool__, Tensor.__contains__, Tensor.is_nonzero, torch.is_nonzero), BRANCHES),
    **dict.fromkeys((Tensor.equal, torch.equal, Tensor.allclose, torch.allclose), BRANCHES),
    **dict.fromkeys((Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__), READS),
    **dict.fromkeys((Tensor.__int__, Tensor.__float__, Tensor.__index__), READS),
}


class ValueReads(TorchFunctionMode):
    """Enter it around a real run, then around the export of the same call."""

    def __init__(self, locator: Locator) -> None:
        super().__init__()
        self.problems: list[str] = []
        self._locator = locator
        self._answers: defaultdict[str, deque[Any]] = defaultdict(deque)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or func not in _REASONS:
            return func(*args, **(kwargs or {}))
        problem = f"{self._locator.here().where}: {_REASONS[func]}"
        answers = self._answers[problem]
        if not torch.compiler.is_exporting():
            answers.append(func(*args, **(kwargs or {})))
            return answers[-1]
        self.problems.append(problem)
        return answers.popleft() if answers else func(*args, **(kwargs or {}))
