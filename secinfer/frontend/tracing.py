"""Traces a model: for one sample if it provably keeps samples apart, and else for the whole call."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from secinfer.errors import RangeError
from secinfer.frontend.batch import prove
from secinfer.frontend.builder import Builder, Refusal, View
from secinfer.frontend.call import Call
from secinfer.frontend.capture import Capture, ExportFailure, agree, capture, refuse, run, scratch_copy
from secinfer.frontend.declared import DeclaredModel
from secinfer.frontend.evaluate import evaluate_graph
from secinfer.frontend.exported import Exported
from secinfer.frontend.fold import fold
from secinfer.frontend.graph import Graph, Origin
from secinfer.frontend.interpret import lower
from secinfer.frontend.signature import BatchAxis, Signature, Slot, Structure

_EXPORTED_SAMPLES = 2  # export takes a size of 0 or 1 to be fixed
_DEEP_ROUNDING = 1e-4  # what float32 can lose through a hundred layers
_FAR, _NOTICEABLE = 0.1, 1e-3  # a relative and an absolute error that no rounding explains
_EXPORT_LOCK = threading.RLock()  # export patches global state


@dataclass(frozen=True)
class Traced:
    graph: Graph
    signature: Signature


def trace(
    model: nn.Module | ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any], *, argmax: bool
) -> Traced:
    """Lower the model for calls like this one. `argmax` reduces each floating output's last axis."""
    with _EXPORT_LOCK, torch.inference_mode(False), torch.no_grad():
        module = model.module() if isinstance(model, ExportedProgram) else model
        tracer = _Tracer(module, tuple(args), dict(kwargs), argmax)
        if isinstance(model, DeclaredModel):
            given = model.bind(args, kwargs, any_batch=True)
            if model.single:
                return tracer.each_sample(model.single, len(given[model.single[0]]))
            if model.is_fixed:
                return tracer.whole_call()
        for arguments in tracer.call.batched():
            if traced := tracer.per_sample(arguments):
                if traced.signature.matches(args, kwargs):
                    return traced
                break
        return tracer.whole_call()


class _Tracer:
    def __init__(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], argmax: bool) -> None:
        self.call = Call(model, args, kwargs)
        self._model = model
        self._argmax = argmax

    def per_sample(self, arguments: Structure) -> Traced | None:
        """The trace with these batch axes, if they can be proven."""
        model = scratch_copy(self._model)
        try:
            if not self._is_promising(model, arguments):
                return None
            captured = capture(model, arguments, self.call.resized(arguments, _EXPORTED_SAMPLES))
        except (ExportFailure, TypeError, ValueError):
            return None
        exported = Exported(captured.program)
        axes = prove(exported)
        if axes is None or not any(axes):
            # Raise what there is to raise now, before a trace whose cost grows with the batch.
            lower(captured, exported, self.call.names, _EXPORTED_SAMPLES)
            return None
        builder, outputs, signature = self._lower(captured, exported, arguments, axes)
        excluded = set() if all(axes) else {0}  # a shared result is read from the first sample
        graph, probe = builder.graph(outputs), self.call.random_sample(arguments)
        # Export assumed two samples or more, and squeeze() or a test of the size can tell one apart.
        results = self._beside_model(model, graph, signature, probe, samples=1)
        if not (results and agree(*results, _DEEP_ROUNDING)):
            self._require_faithful(model, graph, signature, _EXPORTED_SAMPLES)
            excluded.add(1)
        return self._finish(builder, outputs, replace(signature, excluded=frozenset(excluded)))

    def whole_call(self) -> Traced:
        builder, outputs, signature = self._lower_once(self.call.unbatched())
        model, graph = scratch_copy(self._model), builder.graph(outputs)
        results = self._beside_model(model, graph, signature, self.call.random_sample(signature.arguments), 1)
        if not results or _are_far_apart(*results):
            self._require_faithful(model, graph, signature, 1)
        return self._finish(builder, outputs, signature)

    def each_sample(self, names: Sequence[str], samples: int) -> Traced:
        """For a model that takes a batch of one in those arguments. The samples' results go end to end."""
        builder, outputs, signature = self._lower_once(self.call.batched_first(names))
        slots = signature.results.slots
        has_scalar = not all(slot.shape for slot in slots)  # which gets an axis only for several samples
        if has_scalar and samples == 1:
            return self.whole_call()
        shapes = [slot.shape or (1,) for slot in slots]
        slots = [Slot(x, slot.dtype, BatchAxis(0, inner=x[0])) for slot, x in zip(slots, shapes, strict=True)]
        excluded = frozenset([1] if has_scalar else [])
        return self._finish(
            builder, outputs, Signature(signature.arguments, signature.results.with_slots(slots), excluded)
        )

    def _lower_once(self, arguments: Structure) -> tuple[Builder, list[View], Signature]:
        """With every size fixed, and one sample along any batch axis."""
        fixed = arguments.with_slots([replace(slot, batch=None) for slot in arguments.slots])
        try:
            captured = capture(scratch_copy(self._model), fixed, self.call.resized(arguments, 1))
        except ExportFailure as failure:
            refuse(failure.problems, failure.__cause__)
        exported = Exported(captured.program)
        return self._lower(captured, exported, arguments, [None] * len(exported.outputs))

    def _is_promising(self, model: nn.Module, arguments: Structure) -> bool:
        """Whether the results grow along with these axes. It spares the slow export of an image's height."""
        if all(slot.batch is None or slot.batch.axis == 0 for slot in arguments.slots):
            return True
        small, large = (tree_leaves(run(model, arguments, self.call.resized(arguments, n))) for n in (2, 3))
        return any(
            isinstance(a, Tensor) and 3 * a.numel() == 2 * b.numel()
            for a, b in zip(small, large, strict=False)
        )

    def _lower(
        self, captured: Capture, exported: Exported, arguments: Structure, axes: Sequence[BatchAxis | None]
    ) -> tuple[Builder, list[View], Signature]:
        builder, outputs = lower(captured, exported, self.call.names, samples=1)
        if exported.changes_inputs:
            warnings.warn(
                "The model changes an argument in place. The secure model changes a copy.", stacklevel=2
            )
        slots = [
            Slot(tuple(view.shape), self.call.result_dtype(node.meta["val"].dtype), axis)
            for view, node, axis in zip(outputs, exported.outputs, axes, strict=True)
        ]
        return builder, outputs, Signature(arguments, captured.results.with_slots(slots))

    def _beside_model(
        self, model: nn.Module, graph: Graph, signature: Signature, tensors: Sequence[Tensor], samples: int
    ) -> tuple[Any, Any] | None:
        """The graph's result and the model's, unless the model refuses these arguments."""
        try:
            expected = run(model, signature.arguments, tensors)
        except (TypeError, ValueError, RangeError):
            return None
        rows = [slot.to_rows(x, samples) for slot, x in zip(signature.arguments.slots, tensors, strict=True)]
        outputs = evaluate_graph(graph.pruned(), [x.to(self.call.weight_dtype) for x in rows])
        results = [slot.from_rows(rows) for slot, rows in zip(signature.results.slots, outputs, strict=True)]
        return signature.results.filled(results), expected

    def _require_faithful(self, model: nn.Module, graph: Graph, signature: Signature, samples: int) -> None:
        """A second opinion, from the caller's own input, on a graph that noise has put in doubt."""
        tensors = self.call.resized(signature.arguments, samples)
        results = self._beside_model(model, graph, signature, tensors, samples)
        if results and _are_far_apart(*results):
            refuse(["the model: what torch.export makes of it gives another result than the model itself"])

    def _finish(self, builder: Builder, outputs: list[View], signature: Signature) -> Traced:
        if self._argmax:
            outputs, slots = _classes(builder, outputs, signature.results.slots)
            signature = replace(signature, results=signature.results.with_slots(slots))
        return Traced(fold(builder.graph(outputs), self.call.weight_dtype), signature)


def _are_far_apart(actual: Any, expected: Any) -> bool:
    """Rounding may flip a few classes or comparisons, and may be all there is of a value that cancels."""
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=False)
    for got, wanted in (
        (a.double(), b.double()) for a, b in pairs if isinstance(a, Tensor) and isinstance(b, Tensor)
    ):
        if got.shape != wanted.shape:
            return True
        finite = got.isfinite() & wanted.isfinite()
        if (got - wanted)[finite].norm() > _FAR * wanted[finite].norm() + _NOTICEABLE * got.numel() ** 0.5:
            return True
    return False


def _classes(builder: Builder, outputs: list[View], slots: list[Slot]) -> tuple[list[View], list[Slot]]:
    """Replace each floating output by its argmax over the last axis."""
    outputs, slots, problems = list(outputs), list(slots), []
    for position, (view, slot) in enumerate(zip(outputs, slots, strict=True)):
        if not slot.dtype.is_floating_point:
            continue
        builder.origin = Origin(f"output#{position}", f"output {position}")
        try:
            if not slot.shape or not slot.shape[-1]:
                raise Refusal("it has no classes to choose from")
            if slot.batch and slot.batch.axis == view.ndim - 1:
                raise Refusal("its last axis is the batch")
            outputs[position] = builder.argmax(View(view.addresses.movedim(-1, 0)))
            slots[position] = Slot(slot.shape[:-1], torch.int64, slot.batch)
        except Refusal as refusal:
            problems.append(f'output {position}: output="argmax" works on the last axis, but {refusal}')
    if problems:
        refuse(problems)
    return outputs, slots
