"""A plan with its weights, and the translation between real numbers and its integers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from secinfer.errors import RangeError
from secinfer.frontend.graph import Graph
from secinfer.ops.ring import ring_for
from secinfer.plan.program import Plan, Result
from secinfer.plan.simulator import Simulator
from secinfer.quant.calibration import Observation, judged
from secinfer.quant.lower import Lowering, Target
from secinfer.quant.ranges import Ranges
from secinfer.quant.scales import Scales

_PIECE_ELEMENTS = 1 << 18


class Quantized:
    def __init__(self, graph: Graph, ranges: Ranges, scales: Scales, target: Target) -> None:
        lowering = Lowering(graph, ranges, scales, target)
        self.graph, self.scales = graph, scales
        self.weights = lowering.weights
        self.roundings = lowering.roundings
        self._steps, self._values = tuple(lowering.steps), lowering.values
        self.plan = self._plan_for(graph.outputs)
        inputs = graph.nodes[: len(self.plan.inputs)]
        self._input_ranges = [ranges.of_input(node.origin.key) for node in inputs]

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.plan, self.weights)

    def encode(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Raises RangeError, so that nothing is sent, if an input is outside its declared range."""
        encoded = []
        for at, (x, step) in enumerate(zip(inputs, self.plan.inputs, strict=True)):
            check_input(x, step.where, *self._input_ranges[at])
            encoded.append(torch.empty(x.shape, dtype=ring_for(step.bits + 1)))
            piece = max(1, _PIECE_ELEMENTS // step.size)
            for part, out in zip(x.split(piece), encoded[-1].split(piece), strict=True):
                # torch's round would wake its threads, which then spin while the servers need the cores.
                out.numpy()[:] = np.rint(part.double().numpy() / self._values[at].unit)
        return encoded

    def decode(self, result: Result) -> list[Tensor]:
        return self._reals(result, self.graph.outputs)

    def error(self, observation: Observation) -> float:
        """Against the float graph. A sample out of range gives infinity."""
        nodes = judged(self.graph)
        same = tuple(nodes) == self.graph.outputs
        simulator = self.simulator if same else Simulator(self._plan_for(nodes), self.weights)
        result = simulator(self.encode(observation.inputs))
        return torch.inf if result.out_of_range.any() else observation.error(self._reals(result, nodes))

    def _plan_for(self, nodes: Sequence[int]) -> Plan:
        return Plan(self._steps, tuple(self._values[node].at for node in nodes))

    def _reals(self, result: Result, nodes: Sequence[int]) -> list[Tensor]:
        return [y.double() * self._values[node].unit for y, node in zip(result.outputs, nodes, strict=True)]


def check_input(x: Tensor, where: str, low: float = -torch.inf, high: float = torch.inf) -> None:
    smallest, largest = x.amin(1).double(), x.amax(1).double()
    if samples := _listed(~(smallest.isfinite() & largest.isfinite())):
        raise RangeError(f"There is NaN or infinity in {where}, in {name_samples(samples)}.", samples)
    if samples := _listed((smallest < low) | (largest > high)):
        raise RangeError(
            f"Values of {where} run from {smallest.min():.6g} to {largest.max():.6g}, outside the declared "
            f"range [{low:.6g}, {high:.6g}], in {name_samples(samples)}. Calibrate on data like this, raise "
            "headroom, or widen input_range.",
            samples,
        )


def name_samples(samples: Sequence[int]) -> str:
    shown = ", ".join(map(str, samples[:8]))
    if len(samples) == 1:
        return f"sample {shown}"
    return f"samples {shown}" + (f" and {len(samples) - 8} more" if len(samples) > 8 else "")


def _listed(flags: Tensor) -> list[int]:
    return flags.nonzero().flatten().tolist()
