"""Rounds a float graph to a plan, at given scales, and proves the width of every value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from secinfer.errors import PrecisionError
from secinfer.frontend import graph as real
from secinfer.ops.ring import ring_for
from secinfer.plan import program as integer
from secinfer.quant.proof import Interval, linear_bounds, norm_bits, sum_bounds
from secinfer.quant.ranges import Ranges, largest
from secinfer.quant.scales import Scales, Site, floor_log2


@dataclass(frozen=True)
class Target:
    """What a plan must meet: the user's tolerance, and the backend's widths."""

    tolerance: float
    cheap_bits: int
    widest: int

    @property
    def tolerance_bits(self) -> int:
        return max(1, math.ceil(-math.log2(self.tolerance)))


@dataclass(frozen=True)
class Fixed:
    """A node's value is the integer of plan step `at`, times `unit`."""

    at: int
    unit: float
    bounds: Interval
    signed: bool
    accumulator: bool  # it holds a product that has not been rescaled

    @property
    def magnitude(self) -> float:
        return max(-self.bounds.low, self.bounds.high) * self.unit


@dataclass(frozen=True)
class Rounding:
    """A plan step that rounds the node's value or its weights."""

    site: Site
    node: int
    step: int
    unit: float
    magnitude: float
    slack: int = 0  # how many bits finer than `unit` the step happens to be


class Lowering:
    def __init__(self, graph: real.Graph, ranges: Ranges, scales: Scales, target: Target) -> None:
        self._graph, self._ranges, self._scales, self._target = graph, ranges.covering(graph), scales, target
        self.steps: list[integer.Step] = []
        self.weights: integer.Weights = {}
        self.roundings: list[Rounding] = []
        self.values: list[Fixed] = []
        self._narrowed: dict[int, Fixed] = {}
        for at, node in enumerate(graph.nodes):
            self._where = node.origin.where
            self.values.append(self._lower(at, node))

    def _lower(self, at: int, node: real.Node) -> Fixed:
        match node:
            case real.Input():
                return self._input(at, node)
            case real.Linear():
                return self._linear(at, node, self._narrow(node.sources[0]))
            case real.Add():
                return self._add(at, node)
            case real.Gather():
                return self._gather(node)
            case real.Relu():
                return self._rescale(at, node.sources[0], rectify=True)
            case real.Max():
                x = self._narrow(node.sources[0])
                return self._emit(partial(integer.Max, index=node.index), [x], node.size, x)
            case real.Argmax():
                return self._argmax(node, self.values[node.sources[0]])
        raise TypeError(f"{type(node).__name__} has no integer form.")

    def _input(self, at: int, node: real.Input) -> Fixed:
        low, high = self._ranges.of_input(node.origin.key)
        site, magnitude = Site(node.origin.key, "value"), max(-low, high)
        unit, signed = self._scales.input_unit(site, magnitude), low < 0
        self.roundings.append(Rounding(site, at, len(self.steps), unit, magnitude))
        bits = Interval.around((round(low / unit), round(high / unit))).width(signed)
        return self._emit(
            integer.Input, [], node.size, Fixed(0, unit, Interval.of_width(bits, signed), signed, False)
        )

    def _linear(self, at: int, node: real.Linear, x: Fixed) -> Fixed:
        site, magnitude = Site(node.origin.key, "weight"), largest(node.weight)
        unit = self._scales.product_unit(site, magnitude, x.unit)
        self.roundings.append(Rounding(site, at, len(self.steps), unit / x.unit, magnitude))
        weight = _round(node.weight, unit / x.unit)
        bias = None if node.bias is None else _round(node.bias, unit)
        bias_name = None if bias is None else self._keep("bias", bias)
        name, norm = self._keep("weight", weight), norm_bits(weight)
        step = partial(integer.Linear, geometry=node.geometry, weight=name, bias=bias_name, norm_bits=norm)
        return self._emit(
            step, [x], node.size, Fixed(0, unit, linear_bounds(weight, bias, x.bounds), True, True)
        )

    def _argmax(self, node: real.Argmax, x: Fixed) -> Fixed:
        labels = Fixed(0, 1.0, Interval(0, int(node.labels.max())), signed=False, accumulator=False)
        # A backend may carry each label, with a spare bit, below its value.
        self._check_width(self.steps[x.at].bits + labels.bounds.width(False) + 1)
        return self._emit(
            partial(integer.Argmax, index=node.index, labels=node.labels), [x], node.size, labels
        )

    def _add(self, at: int, node: real.Add) -> Fixed:
        sources, unit, inexact = self._align(node.sources, node.coefficients)
        units = [c * x.unit for c, x in zip(node.coefficients, sources, strict=True)]
        if node.bias is None:
            return self._sum(sources, [round(u / unit) for u in units], None, unit, inexact)
        site, magnitude = Site(node.origin.key, "weight"), largest(node.bias)
        shift = self._scales.shift(site, magnitude, unit)
        self.roundings.append(
            Rounding(site, at, len(self.steps), unit * 2.0**shift, magnitude, max(shift, 0))
        )
        unit *= 2.0 ** min(shift, 0)
        return self._sum(sources, [round(u / unit) for u in units], _round(node.bias, unit), unit, inexact)

    def _gather(self, node: real.Gather) -> Fixed:
        sources, unit, inexact = self._align(node.sources, [1.0] * len(node.sources))
        parts = [self._sum([x], [round(x.unit / unit)], None, unit, inexact) for x in sources]
        bounds = Interval.around(end for x in parts for end in x.bounds).times(len(node.index))
        signed, accumulator = any(x.signed for x in parts), any(x.accumulator for x in parts)
        result = Fixed(0, unit * node.factor, bounds, signed, accumulator)
        return self._emit(partial(integer.Gather, index=node.index), parts, node.size, result)

    def _align(self, nodes: Sequence[int], factors: Sequence[float]) -> tuple[list[Fixed], float, bool]:
        """The nodes' values, a unit that divides each of theirs times its factor, and whether only nearly."""
        sources = [self.values[node] for node in nodes]
        units = [abs(factor) * x.unit for factor, x in zip(factors, sources, strict=True)]
        finest = min(filter(None, units), default=1.0)
        if all(math.isclose(unit / finest, round(unit / finest), rel_tol=1e-14) for unit in units):
            return sources, finest, False
        # Rounding a factor is a product like any other: rescale first, or a running sum would keep growing.
        odd = [math.frexp(unit)[0] not in (0, 0.5) for unit in units]
        sources = [self._narrow(node) if odd[i] else sources[i] for i, node in enumerate(nodes)]
        units = [abs(factor) * x.unit for factor, x in zip(factors, sources, strict=True)]
        precision = 2.0 ** -(self._target.tolerance_bits + 8)
        finest = min(unit * precision if odd[i] else unit for i, unit in enumerate(units) if unit)
        return sources, 2.0 ** floor_log2(finest), True

    def _sum(
        self, sources: list[Fixed], coefficients: list[int], bias: Tensor | None, unit: float, inexact: bool
    ) -> Fixed:
        if coefficients == [1] and bias is None:
            return replace(sources[0], unit=unit)
        terms = [x.bounds.times(c) for c, x in zip(coefficients, sources, strict=True)]
        name, bias_size = None, 0
        if bias is not None:
            name, bias_size = self._keep("bias", bias), len(bias)
            terms.append(Interval.around(map(int, bias.aminmax())))
        signed = bias is not None or min(coefficients) < 0 or any(x.signed for x in sources)
        result = Fixed(0, unit, sum_bounds(terms), signed, inexact or any(x.accumulator for x in sources))
        step = partial(integer.Add, coefficients=tuple(coefficients), bias=name, bias_size=bias_size)
        return self._emit(step, sources, self.steps[sources[0].at].size, result)

    def _narrow(self, node: int) -> Fixed:
        """The node's value, fit to be multiplied or compared."""
        if not self.values[node].accumulator:
            return self.values[node]
        if node not in self._narrowed:
            self._narrowed[node] = self._rescale(node, node, rectify=False)
        return self._narrowed[node]

    def _rescale(self, at: int, source: int, *, rectify: bool) -> Fixed:
        x, nodes = self.values[source], self._graph.nodes
        limit = min(self._ranges.limit(nodes[source].origin.key) or math.inf, x.magnitude)
        site = Site(nodes[at].origin.key, "value")
        shift = max(0, self._scales.shift(site, limit, x.unit))
        unit = x.unit * 2.0**shift
        self.roundings.append(Rounding(site, at, len(self.steps), unit, limit))
        rounded = Interval(x.bounds.low, x.bounds.high + ((1 << shift) >> 1))
        width = max(rounded.width(True), shift + 2)
        self._check_width(width)
        kept = min(Interval(0, math.ceil(limit / unit)).width(True), width - shift)
        result = Fixed(0, unit, Interval.of_width(kept - rectify, not rectify), not rectify, False)
        step = partial(integer.Rescale, shift=shift, width=width, rectify=rectify)
        return self._emit(step, [x], nodes[at].size, result)

    def _emit(
        self, step: Callable[..., integer.Step], sources: Sequence[Fixed], size: int, result: Fixed
    ) -> Fixed:
        bits = result.bounds.width(result.signed)
        self._check_width(bits)
        self.steps.append(step(tuple(x.at for x in sources), size, bits, result.signed, self._where))
        return replace(result, at=len(self.steps) - 1)

    def _keep(self, kind: str, values: Tensor) -> str:
        """Store whole numbers as a weight of the next step, and name them."""
        bits = int(largest(values)).bit_length() + 1
        self._check_width(bits)
        name = f"{len(self.steps)}.{kind}"
        self.weights[name] = values.to(torch.int16 if bits <= 16 else ring_for(bits))
        return name

    def _check_width(self, bits: int) -> None:
        if bits > self._target.widest:
            raise PrecisionError(
                f"{self._where} needs {bits} bits, but the backend has only {self._target.widest}. "
                "Raise tolerance, lower headroom, or use ScaleQuant() with no fixed setting."
            )


def _round(values: Tensor, unit: float) -> Tensor:
    return values.to(torch.float64, copy=True).div_(unit).round_().contiguous()
