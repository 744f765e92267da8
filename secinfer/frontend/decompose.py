"""Rewrites operations that have no lowering of their own in terms of those that do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from secinfer.frontend.exported import Exported
from secinfer.frontend.lowerings import lowering_of

_NEGLIGIBLE_NORM = 1e-8


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """With torch's own decompositions, if an operation on the inputs needs one."""
    exported = Exported(program)
    secret = set(exported.inputs)
    for node in exported.calls:
        if secret.intersection(node.all_input_nodes) and not isinstance(node.meta.get("val"), torch.SymInt):
            secret.add(node)
    operations = {node.target for node in secret if isinstance(node.target, torch._ops.OpOverload)}
    if all(map(lowering_of, operations)):
        return program
    table = {
        operation: rule
        for operation, rule in torch.export.default_decompositions().items()
        if not lowering_of(operation)
    }
    return program.run_decompositions(table) if operations.intersection(table) else program


class Substitutes(TorchFunctionMode):
    """Catches F.normalize before it falls apart, since RMSNorm's lowering copes with any range of norms.

    Like any such mode, it also keeps nn.TransformerEncoder off its fused path, which export never takes.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return (_normalize if func is F.normalize else func)(*args, **(kwargs or {}))


def _normalize(
    x: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    if p != 2 or not isinstance(dim, int) or eps > _NEGLIGIBLE_NORM or out is not None:
        return F.normalize(x, p, dim, eps, out)
    length = x.shape[dim]
    if isinstance(length, torch.SymInt):
        return F.normalize(x, p, dim, eps)
    return F.rms_norm(x.movedim(dim, -1), [length], eps=eps**2 / length).movedim(-1, dim) / math.sqrt(length)
