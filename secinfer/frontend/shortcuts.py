"""Spares export the search for shapes that are plain to see.

For a symbolic batch size, torch finds a result's shape by taking the operation apart in Python. For
activations and batch norms that can be half of an export's time, yet the result is just like the argument.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from secinfer.frontend.functional import out_of_place
from secinfer.frontend.lowerings import lowering_of
from secinfer.frontend.lowerings.registry import Kind, aten


class Shortcuts(TorchDispatchMode):
    """It sits below export's recorder, so the graph is the same. A real run has checked the arguments."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        x, *options = (*args, *(kwargs or {}).values()) or (None,)
        if isinstance(x, FakeTensor) and x.is_floating_point() and x.constant is None:
            if func is aten._native_batch_norm_legit_no_training.default and x.is_contiguous():
                return torch.empty_like(x), x.new_empty(0), x.new_empty(0)
            twin = out_of_place(func)
            lowering = lowering_of(twin or func)
            is_alone = all(isinstance(option, int | float | str | None) for option in options)
            if is_alone and func.namespace == "aten" and lowering and lowering.kind is Kind.ELEMENTWISE:
                return x if twin else torch.empty_like(x)
        return func(*args, **(kwargs or {}))
