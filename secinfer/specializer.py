"""Keeps a plan for each shape that a model is called with, all under one calibration."""

import gc
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from secinfer.batches import Call, Parameters
from secinfer.display.progress import progress
from secinfer.errors import PrecisionError, RangeError
from secinfer.frontend import Signature, Traced, trace
from secinfer.frontend.graph import Graph, Input
from secinfer.plan.program import Plan
from secinfer.quant.calibration import Observation, observe
from secinfer.quant.encoding import check_input
from secinfer.quant.lower import Target
from secinfer.quant.quantized import Quantized
from secinfer.quant.ranges import Range, Ranges
from secinfer.quant.schemes import Quantization
from secinfer.quant.ties import squeezed
from secinfer.runtime.interrupts import whole_imports

_MOST_SHAPES = 8
_LARGE_MODEL_BYTES = 1 << 25

Survey: TypeAlias = list[tuple[Traced, Observation]]
"""The float model on the calibration data, shape by shape. It does not depend on the backend."""


@dataclass(eq=False)
class Specialization:
    traced: Traced
    quantized: Quantized | None = None


class Specializer:
    """`discard` hears of each plan that will not be used again."""

    owns_weights = True

    def __init__(
        self,
        model: nn.Module | ExportedProgram,
        *,
        argmax: bool,
        quant: Quantization,
        headroom: int,
        input_ranges: Sequence[Range],
        target: Target,
        discard: Callable[[Plan], None],
    ) -> None:
        if sum(x.nbytes for x in model.parameters()) > _LARGE_MODEL_BYTES:
            gc.collect()  # torch.export leaves each traced model in a cycle, and those could pile up
        self._model, self._argmax, self._quant = model, argmax, quant
        self._input_ranges, self._target, self._discard = input_ranges, target, discard
        self._ranges = Ranges({}, {}, headroom)
        self._settled: Quantized | None = None  # its scales and its target serve every shape
        self._squeezed: set[str] = set()  # the outputs whose class scores it keeps from tying
        self.deferred = True
        self._shapes: list[Specialization] = []  # the most recently used comes first
        self.current: Specialization | None = None  # the last that the protocol ran, or calibration saw

    @property
    def target(self) -> Target:
        return self._target

    @property
    def tolerance(self) -> float:
        return self._target.tolerance

    @property
    def parameters(self) -> Parameters:
        parameters = Parameters.of_model(self._model)
        if self.current is None:
            return parameters
        arguments = self.current.traced.signature.arguments
        args, kwargs = arguments.tree.unflatten(arguments.leaves)
        return replace(parameters, usual=len(args) + len(kwargs))

    def survey(self, batches: Iterable[Call], most: int | None = None) -> Survey:
        """Run the float model on the batches' samples, or on the first `most` of each shape."""
        groups: dict[Specialization, list[list[Tensor]]] = {}
        for call in batches:
            shape = self.find(call)
            inputs = shape.traced.signature.flatten(*call)
            if len(inputs[0]):
                groups.setdefault(shape, []).append(inputs)
        if not groups:
            raise ValueError("calibration holds no sample.")
        return [
            (shape.traced, self._observe(shape, [torch.cat(x)[:most] for x in zip(*parts, strict=True)]))
            for shape, parts in groups.items()
        ]

    def calibrate(self, survey: Survey) -> None:
        """Settle the ranges and the scales for good. The survey may be that of another backend's."""
        seen = {Specialization(traced): observation for traced, observation in survey}
        for shape in seen:
            self._name_input_ranges(shape.traced.graph)
        self._shapes = list(reversed(seen))[:_MOST_SHAPES]
        self._adjust(seen, self._target, {}, None)
        self.deferred = False

    def find(self, call: Call) -> Specialization:
        for shape in self._shapes:
            if shape.traced.signature.matches(*call):
                self._shapes.remove(shape)
                break
        else:
            with progress("Tracing"), whole_imports():
                shape = Specialization(trace(self._model, *call, argmax=self._argmax))
            self._name_input_ranges(shape.traced.graph)
        self._shapes.insert(0, shape)
        if len(self._shapes) > _MOST_SHAPES:
            oldest = next(old for old in reversed(self._shapes) if old is not self.current)
            self._shapes.remove(oldest)
            self._forget_plan(oldest)
        return shape

    def match(self, call: Call, *, secure: bool) -> tuple[Signature, list[Tensor], Quantized | None]:
        """The call's signature, its inputs, and the plan to run them with if there are any."""
        shape = self.find(call)
        inputs = shape.traced.signature.flatten(*call)
        if not len(inputs[0]):
            return shape.traced.signature, inputs, None
        if self.deferred:
            self._follow(shape, self._observe(shape, inputs))
        quantized = self._plan(shape)
        if secure:
            self.current = shape
        return shape.traced.signature, inputs, quantized

    def _follow(self, shape: Specialization, seen: Observation) -> None:
        """With no calibration given, make sure that the plan suits this input."""
        if self._ranges.magnitudes:
            if not (miss := self._miss(shape, seen)):
                return
            advice = f"Calibrating again, because this input {miss}. Pass calibration= to settle it once."
            warnings.warn(advice, stacklevel=8)
        # One batch says little about the next, so leave room, and keep covering earlier ones if possible.
        roomy = replace(self._target, tolerance=self._target.tolerance / 2)
        try:
            self._adjust({shape: seen}, roomy, self._ranges.magnitudes, self._settled)
        except PrecisionError:
            self._adjust({shape: seen}, self._target, {}, None)

    def latest(self) -> tuple[Traced, Quantized]:
        """The plan for the current shape, for work that comes before any input."""
        if self.current is None:
            raise ValueError("There is no plan yet. Pass calibration= to compile, or call the module once.")
        return self.current.traced, self._plan(self.current)

    def _observe(self, shape: Specialization, inputs: Sequence[Tensor]) -> Observation:
        graph = shape.traced.graph
        for x, node in zip(inputs, graph.nodes, strict=False):
            check_input(x, node.origin.where, *self._ranges.known.get(node.origin.key, ()))
        return observe(graph, inputs)

    def _name_input_ranges(self, graph: Graph) -> None:
        """Tie each range to its argument once, as later calls may order keywords and dicts differently."""
        keys = [node.origin.key for node in graph.nodes if isinstance(node, Input)]
        given = list(self._input_ranges) * (len(keys) if len(self._input_ranges) == 1 else 1)
        if given and len(given) != len(keys):
            raise ValueError(f"input_range has {len(given)} ranges, but the model has {len(keys)} inputs.")
        self._ranges = replace(
            self._ranges, known={**dict(zip(keys, given, strict=False)), **self._ranges.known}
        )

    def _miss(self, shape: Specialization, seen: Observation) -> str | None:
        try:
            error = self._plan(shape).error(seen)
        except (RangeError, PrecisionError):
            error = torch.inf
        if error == torch.inf:
            return "leaves the calibrated range"
        index = self._target.short_index
        if error > self._target.tolerance and not (self._quant.fixed or (index and index.bits)):
            return f"would have an error of {error:.3g}"
        if squeezed(seen) - self._squeezed and not self._quant.fixed:
            return "has class scores that might tie"
        return None

    def _adjust(
        self,
        seen: dict[Specialization, Observation],
        target: Target,
        earlier: Mapping[str, float],
        settled: Quantized | None,
    ) -> None:
        """Widen the earlier magnitudes and refine the earlier scales. If that fails, nothing has changed."""
        magnitudes = dict(earlier)
        for observation in seen.values():
            for key, magnitude in observation.magnitudes.items():
                magnitudes[key] = max(magnitude, magnitudes.get(key, 0.0))
        ranges = replace(self._ranges, magnitudes=magnitudes)
        kept_apart = self._squeezed if settled else set()
        for observation in seen.values():
            settled = self._quant.settle(observation, ranges, target, settled)
        self._ranges, self._settled = ranges, settled
        self._squeezed = kept_apart.union(*map(squeezed, seen.values()))
        for shape in self._shapes:
            self._forget_plan(shape)
        self.current = next(reversed(seen))
        self.current.quantized = settled

    def _plan(self, shape: Specialization) -> Quantized:
        if shape.quantized is None:
            assert self._settled is not None, "calibration comes first"
            target = replace(self._target, short_index=self._settled.target.short_index)
            shape.quantized = Quantized(shape.traced.graph, self._ranges, self._settled.scales, target)
        return shape.quantized

    def _forget_plan(self, shape: Specialization) -> None:
        if shape.quantized:
            self._discard(shape.quantized.plan)
            shape.quantized = None
