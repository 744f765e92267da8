"""Runs a plan beside its float graph, step by step, to see where values drift or leave their ranges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch
from torch import Tensor

from secinfer.frontend.evaluate import run_graph
from secinfer.frontend.signature import Signature
from secinfer.plan.layers import layers_of, operation
from secinfer.plan.program import Argmax, Linear, Lookup, Plan, Rescale
from secinfer.quant.calibration import judged
from secinfer.quant.quantized import Quantized
from secinfer.reports.error import Error

if TYPE_CHECKING:
    from secinfer.module import Program


class StepName(NamedTuple):
    """It is the same in the plans for other shapes."""

    layer: str
    operation: str
    number: int  # among the layer's steps with that operation


@dataclass
class Findings:
    """At one step. `range_used` is the largest share of its checked range that a value took."""

    error: Error = field(default_factory=Error)
    range_used: float | None = None
    out_of_range: int = 0  # samples that were in range until here


class Outcome(NamedTuple):
    outputs: list[Tensor]  # [samples, size] each
    expected: list[Tensor] | None  # the float graph's
    out_of_range: Tensor


Book: TypeAlias = defaultdict[StepName, Findings]


def step_names(plan: Plan) -> list[StepName]:
    names, seen = [], Counter[tuple[str, str]]()
    for layer in layers_of(plan):
        for at in layer.steps:
            seen[key := (layer.name, operation(plan.steps[at]))] += 1
            names.append(StepName(*key, seen[key]))
    return names


class Probe:
    """Adds what it finds to `book`, and each judged output's error to `errors`. A saved plan has no graph."""

    def __init__(
        self, signature: Signature, program: "Program", book: Book, errors: defaultdict[int, Error]
    ) -> None:
        self.program, self._errors, steps = program, errors, program.plan.steps
        self._findings = [book[name] for name in step_names(program.plan)]
        self._checks = {at: x for at, x in enumerate(steps) if isinstance(x, Rescale) and x.checked}
        self._checked = {step.sources[0] for step in self._checks.values()}
        self._graph = program.graph if isinstance(program, Quantized) else None
        self._values = program.values if isinstance(program, Quantized) else []
        self._judged = judged(self._graph) if self._graph else []
        self._nodes: dict[int, int] = {}  # by step, the graph's node that it completes
        latest, classes = -1, set[int]()
        # Tokens and masks fill their ranges by design, until a layer turns them into activations.
        self._tokens = {at for at, x in enumerate(signature.arguments.slots) if not x.dtype.is_floating_point}
        for at, step in enumerate(steps):
            if (
                step.sources
                and self._tokens.issuperset(step.sources)
                and not isinstance(step, Linear | Lookup)
            ):
                self._tokens.add(at)
            if isinstance(step, Argmax) or classes.intersection(step.sources):
                classes.add(at)  # the distance between two classes means nothing
        for node, value in enumerate(self._values):
            if value.at > latest and value.at not in classes:
                self._nodes[latest := value.at] = node

    @torch.no_grad()
    def run(self, inputs: Sequence[Tensor], seed: int) -> Outcome:
        """On at most `simulator.piece` samples."""
        left = torch.zeros(len(inputs[0]), dtype=torch.bool)
        accepted = [self._admit(at, x, left) for at, x in enumerate(inputs)]
        kept = dict.fromkeys([*self._judged, *(self._graph.outputs if self._graph else ())], torch.empty(0))
        floats = self._floats(inputs, kept)
        scores = dict.fromkeys((self._values[node].at for node in self._judged), torch.empty(0))
        peaks: dict[int, Tensor] = {}

        def watch(at: int, value: Tensor, out_of_range: Tensor) -> None:
            if step := self._checks.get(at):
                self._note(
                    at, peaks[step.sources[0]] / 2.0 ** (step.shift + step.kept - 1), out_of_range, left
                )
            if at in self._checked:
                peaks[at] = torch.maximum(value.amax(1).double(), -value.amin(1).double())
            if at in scores:
                scores[at] = value.clone()
            if (node := self._nodes.get(at)) is not None:
                expected = next(x for position, x in floats if position == node)
                self._findings[at].error.add(*_without(left, expected, value), self._values[node].unit)

        encoding = self.program.encoding
        outputs = encoding.decode(self.program.simulator(encoding.encode(accepted), seed, watch))
        if not self._graph:
            return Outcome(outputs, None, left)
        for _ in floats:
            pass
        for position, node in enumerate(self._judged):
            value = self._values[node]
            self._errors[position].add(*_without(left, kept[node], scores[value.at]), value.unit)
        return Outcome(outputs, [kept[node] for node in self._graph.outputs], left)

    def _floats(self, inputs: Sequence[Tensor], kept: dict[int, Tensor]) -> Iterator[tuple[int, Tensor]]:
        for node, value in enumerate(run_graph(self._graph, inputs) if self._graph else ()):
            if node in kept:
                kept[node] = value
            yield node, value

    def _admit(self, at: int, x: Tensor, left: Tensor) -> Tensor:
        """The input, with something harmless in place of the samples that its owner would refuse."""
        step, _, (low, high) = self.program.encoding.inputs[at]
        smallest, largest = x.amin(1).double(), x.amax(1).double()
        refused = ~((smallest >= low) & (largest <= high))
        middle = (low + high) / 2
        used = torch.maximum(largest - middle, middle - smallest) / (high - middle) if step.bits > 1 else None
        self._note(at, used, refused, left)
        return x.double().masked_fill(refused[:, None], middle) if refused.any() else x

    def _note(self, at: int, used: Tensor | None, out_of_range: Tensor, left: Tensor) -> None:
        """A sample's values mean nothing once it has left a range."""
        findings = self._findings[at]
        if used is not None and at not in self._tokens and len(used := used[~left & used.isfinite()]):
            findings.range_used = max(float(used.max()), findings.range_used or 0.0)
        findings.out_of_range += int((out_of_range & ~left).sum())
        left |= out_of_range


def _without(left: Tensor, expected: Tensor, actual: Tensor) -> tuple[Tensor, Tensor]:
    return (expected[~left], actual[~left]) if left.any() else (expected, actual)
