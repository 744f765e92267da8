"""A graph in integers: its plan, its weights and its encoding."""

import math
from collections.abc import Sequence
from functools import cached_property

from secinfer.frontend.graph import Graph, Input
from secinfer.plan.program import Plan
from secinfer.plan.simulator import Simulator
from secinfer.quant.calibration import Observation, judged
from secinfer.quant.encoding import Encoding
from secinfer.quant.lower import Lowering, Target
from secinfer.quant.ranges import Ranges
from secinfer.quant.scales import Scales


class Quantized:
    def __init__(self, graph: Graph, ranges: Ranges, scales: Scales, target: Target) -> None:
        lowering = Lowering(graph, ranges, scales, target)
        self.scales, self.weights, self.roundings = scales, lowering.plan.weights, lowering.roundings
        self.target, self.graph, self._ranges = target, graph, ranges
        self._steps, self.values = tuple(lowering.plan.steps), lowering.values
        self.plan, self.encoding = self._ending_at(graph.outputs)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.plan, self.weights)

    def error(self, observation: Observation) -> float:
        """Against the float graph. A sample out of range gives infinity."""
        plan, encoding = self._ending_at(judged(self.graph))
        simulator = self.simulator if plan.outputs == self.plan.outputs else Simulator(plan, self.weights)
        result = simulator(encoding.encode(observation.inputs))
        return math.inf if result.out_of_range.any() else observation.error(encoding.decode(result))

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
