"""Rounds a float graph to a plan, at given scales, and proves the width of every value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from secinfer.frontend import graph as real
from secinfer.plan import program as integer
from secinfer.quant import functions
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.proof import Interval, linear_bounds, norm_bits
from secinfer.quant.ranges import Ranges, largest
from secinfer.quant.scales import Scales, Site, floor_log2

_CHECK_INDEX_BITS = 6  # where blur touches only the range check, it costs no accuracy


@dataclass(frozen=True)
class Target:
    """What a plan must meet: the user's tolerance, and the backend's widths."""

    tolerance: float
    cheap_bits: int
    widest: int
    direct_bits: int = 7  # a function of a value with at most this many bits is one `Lookup`
    rounds_at_random: bool = False  # a `Rescale` may round to either neighbour
    short_index: integer.ShortIndex | None = None  # it applies once its bits are settled

    @property
    def tolerance_bits(self) -> int:
        return max(1, math.ceil(-math.log2(self.tolerance)))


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
        self.plan = Emitter(target.widest, target.rounds_at_random)
        self.roundings: list[Rounding] = []
        self.values: list[Fixed] = []
        self._narrowed: dict[int, Fixed] = {}
        self._early, self._sharp = _early_rescales(graph), _sharp_values(graph)
        for at, node in enumerate(graph.nodes):
            self.plan.where = node.origin.where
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
                return self._gather(at, node)
            case real.Relu():
                return self._rescale(at, node.sources[0], rectify=True)
            case real.NotNegative():
                return self.plan.not_negative(self.values[node.sources[0]])
            case real.Product():
                return self.plan.product(self._narrow(node.sources[0]), self._narrow(node.sources[1]))
            case real.Function():
                return self._function(at, node)
            case real.Max():
                x = self._narrow(node.sources[0])
                return self.plan.emit(partial(integer.Max, index=node.index), [x], node.size, x)
            case real.Argmax():
                return self._argmax(node, self.values[node.sources[0]])
        raise TypeError(f"{type(node).__name__} has no integer form.")

    def _input(self, at: int, node: real.Input) -> Fixed:
        low, high = self._ranges.of_input(node.origin.key)
        site, magnitude = Site(node.origin.key, "value"), max(-low, high)
        unit, signed = self._scales.input_unit(site, magnitude), low < 0
        self.roundings.append(Rounding(site, at, len(self.plan.steps), unit, magnitude))
        bits = Interval.around((round(low / unit), round(high / unit))).width(signed)
        return self.plan.emit(
            integer.Input, [], node.size, Fixed(0, unit, Interval.of_width(bits, signed), signed, False)
        )

    def _linear(self, at: int, node: real.Linear, x: Fixed) -> Fixed:
        site, magnitude = Site(node.origin.key, "weight"), largest(node.weight)
        unit = self._scales.product_unit(site, magnitude, x.unit)
        self.roundings.append(Rounding(site, at, len(self.plan.steps), unit / x.unit, magnitude))
        weight = _round(node.weight, unit / x.unit)
        bias = None if node.bias is None else _round(node.bias, unit)
        bias_name = None if bias is None else self.plan.keep("bias", bias)
        name, norm = self.plan.keep("weight", weight), norm_bits(weight)
        widths = {"norm_bits": norm, "weight_bits": int(largest(weight)).bit_length() + 1}
        step = partial(integer.Linear, geometry=node.geometry, weight=name, bias=bias_name, **widths)
        return self.plan.emit(
            step, [x], node.size, Fixed(0, unit, linear_bounds(weight, bias, x.bounds), True, True)
        )

    def _argmax(self, node: real.Argmax, x: Fixed) -> Fixed:
        labels = Fixed(0, 1.0, Interval(0, int(node.labels.max())), signed=False, accumulator=False)
        # A backend may carry each label, with a spare bit, below its value.
        self.plan.check_width(x.bits + labels.bounds.width(False) + 1)
        return self.plan.emit(
            partial(integer.Argmax, index=node.index, labels=node.labels), [x], node.size, labels
        )

    def _add(self, at: int, node: real.Add) -> Fixed:
        sources, unit, inexact = self._align(node.sources, node.coefficients)
        units = [c * x.unit for c, x in zip(node.coefficients, sources, strict=True)]
        if node.bias is None:
            return self._sum(sources, units, None, unit, inexact)
        site, magnitude = Site(node.origin.key, "weight"), largest(node.bias)
        shift = self._scales.shift(site, magnitude, unit)
        self.roundings.append(
            Rounding(site, at, len(self.plan.steps), unit * 2.0**shift, magnitude, max(shift, 0))
        )
        unit *= 2.0 ** min(shift, 0)
        return self._sum(sources, units, _round(node.bias, unit), unit, inexact)

    def _gather(self, at: int, node: real.Gather) -> Fixed:
        sources, unit, inexact = self._align(node.sources, [1.0] * len(node.sources), at in self._early)
        parts = [self._sum([x], [x.unit], None, unit, inexact) for x in sources]
        return replace(self.plan.gather(parts, node.index), unit=unit * node.factor)

    def _function(self, at: int, node: real.Function) -> Fixed:
        x, site = self._narrow(node.sources[0]), Site(node.origin.key, "value")
        limit = self._ranges.limit(node.origin.key) or 1.0
        unit = self._scales.input_unit(site, limit)
        curve = functions.Curve(node.formula, x.unit, unit, _kept(limit, unit))
        y = functions.apply(self.plan, x, curve, self._target.direct_bits)
        self.roundings.append(Rounding(site, at, y.at, unit, limit))
        return y

    def _sum(
        self, sources: list[Fixed], units: list[float], bias: Tensor | None, unit: float, inexact: bool
    ) -> Fixed:
        """The sources, as if they had those units, plus a bias that is in `unit` already."""
        total = self.plan.add(sources, [round(u / unit) for u in units], bias, unit=unit)
        return replace(total, accumulator=True) if inexact and total.at != sources[0].at else total

    def _align(
        self, nodes: Sequence[int], factors: Sequence[float], narrow: bool = False
    ) -> tuple[list[Fixed], float, bool]:
        """The nodes' values, a unit that divides each of theirs times its factor, and whether only nearly."""
        sources = [self._narrow(node) if narrow else self.values[node] for node in nodes]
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
        index, seen_bits = self._target.short_index, None
        if index and index.bits and rectify and not index.keeps_value:
            while _kept(limit, x.unit * 2.0**shift) > index.bits:
                shift += 1
        elif index and index.bits and at not in self._sharp:
            seen_bits = index.bits if rectify else min(index.bits, _CHECK_INDEX_BITS)
        unit = x.unit * 2.0**shift
        self.roundings.append(Rounding(site, at, len(self.plan.steps), unit, limit))
        kept, blur = _kept(limit, unit), 0
        if seen_bits and kept > seen_bits:
            # No blur may carry a value in its declared range over the edge.
            kept += math.ceil(limit / unit) + (1 << kept - seen_bits - 1) > 1 << kept - 1
            blur = kept - seen_bits
        return self.plan.rescale(x, shift, kept, rectify=rectify, blur=blur)


def _kept(limit: float, unit: float) -> int:
    return Interval(0, math.ceil(limit / unit)).width(True)


def _sharp_values(graph: real.Graph) -> set[int]:
    """The nodes that must have no blur, since what reads them may jump, or be undefined, below zero."""
    sharp: set[int] = set()
    for at, node in reversed(list(enumerate(graph.nodes))):
        passes_on = isinstance(node, real.Add | real.Gather | real.Max | real.Product)
        if at in sharp if passes_on else not isinstance(node, real.Linear | real.Relu):
            sharp.update(node.sources)
    return sharp


def _early_rescales(graph: real.Graph) -> set[int]:
    """The gathers that spread a value out to be multiplied. It costs less to rescale their sources."""
    multiplied = {
        source
        for node in graph.nodes
        if isinstance(node, real.Linear | real.Product)
        for source in node.sources
    }
    return {
        at
        for at in multiplied
        if isinstance(node := graph.nodes[at], real.Gather)
        and len(node.index) == 1
        and node.size >= 2 * sum(graph.nodes[source].size for source in node.sources)
    }


def _round(values: Tensor, unit: float) -> Tensor:
    return values.to(torch.float64, copy=True).div_(unit).round_().contiguous()
