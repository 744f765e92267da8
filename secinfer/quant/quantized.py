"""A graph in integers: its plan, its weights and its encoding."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from secinfer.display.progress import progress
from secinfer.frontend.graph import Graph, Input
from secinfer.plan.program import Plan
from secinfer.plan.simulator import Simulator
from secinfer.quant.calibration import Observation, judged
from secinfer.quant.encoding import Encoding
from secinfer.quant.lower import Lowering, Target
from secinfer.quant.ranges import Range, Ranges
from secinfer.quant.scales import Scales

_MOST_PARTS = 8
_PART_ELEMENTS = 1 << 22  # less work than this is not worth stopping early
_FEWEST_SAMPLES = 3
_DOUBT = 0.2  # in a squared error, which is a seventh of a bit


class Quantized:
    def __init__(self, graph: Graph, ranges: Ranges, scales: Scales, target: Target) -> None:
        lowering = Lowering(graph, ranges, scales, target)
        self.scales, self.weights, self.roundings = scales, lowering.plan.weights, lowering.roundings
        self.target, self.graph, self._ranges = target, graph, ranges
        self._steps, self.values = tuple(lowering.plan.steps), lowering.values
        self.yielding = lowering.plan.yielding
        self.plan, self.encoding = self._ending_at(graph.outputs)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.plan, self.weights)

    def error(self, seen: Observation, wanted: Range = (0, math.inf)) -> float:
        """The worst output's L2 error against the float graph, relative to its spread.

        A sample out of range gives infinity. If the first samples show well enough what the error is, and it
        is outside `wanted`, that estimate is the answer.
        """
        plan, encoding = self._ending_at(judged(self.graph))
        simulator = self.simulator if plan.outputs == self.plan.outputs else Simulator(plan, self.weights)
        total = len(seen.inputs[0])
        work = total * sum(step.size for step in plan.steps)
        parts = max(1, min(_MOST_PARTS, total, work // _PART_ELEMENTS))
        squares = torch.empty(len(seen.expected), 0, dtype=torch.float64)  # for each output and sample
        with progress("Checking the error", total) as job:
            for part in range(parts):
                samples = slice(part, None, parts)  # the data may be sorted
                result = simulator(encoding.encode([x[samples] for x in seen.inputs]), seed=part)
                if result.out_of_range.any():
                    return math.inf
                if not seen.expected:
                    return 0.0
                outputs = zip(encoding.decode(result), seen.expected, seen.spreads, strict=True)
                more = [(y.sub_(exact[samples]).norm(dim=1) / spread) ** 2 for y, exact, spread in outputs]
                squares = torch.cat([squares, torch.stack(more)], 1)
                worst = squares[squares.sum(1).argmax()]
                error = math.sqrt(worst.mean() * total)
                if not wanted[0] <= error <= wanted[1] and _is_telling(worst):
                    break
                job.advance(len(result.out_of_range))
        return error

    def _ending_at(self, nodes: Sequence[int]) -> tuple[Plan, Encoding]:
        plan = Plan(self._steps, tuple(self.values[node].at for node in nodes))
        inputs = [
            (step, value.unit, self._ranges.of_input(node))
            for step, value, node in zip(plan.inputs, self.values, self.graph.nodes, strict=False)
            if isinstance(node, Input)
        ]
        calibrated = [
            step
            for step, node in zip(plan.inputs, self.graph.nodes, strict=False)
            if isinstance(node, Input) and not node.bounds and node.origin.key not in self._ranges.known
        ]
        return plan, Encoding(inputs, [self.values[node].unit for node in nodes], calibrated)


def _is_telling(squares: Tensor) -> bool:
    """Whether the mean of these samples' squared errors is likely to be near that of all samples."""
    count = len(squares)
    return count >= _FEWEST_SAMPLES and bool(squares.std() <= _DOUBT * squares.mean() * math.sqrt(count))
