"""Rounds a float graph to a plan, at given scales, and proves the width of every value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from secinfer.frontend import graph as real
from secinfer.ops.geometry import Geometry
from secinfer.plan import program as integer
from secinfer.quant import functions, softmax
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.normalize import normalize
from secinfer.quant.proof import Interval
from secinfer.quant.ranges import Ranges, largest
from secinfer.quant.roles import early_rescales, exact_values, sharp_values
from secinfer.quant.scales import Scales, Site, floor_log2
from secinfer.quant.tokens import one_hot
from secinfer.quant.weights import rounded, rounded_map, transposed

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
        self.plan = Emitter(target.widest, target.rounds_at_random, target.direct_bits)
        self.roundings: list[Rounding] = []
        self.values: list[Fixed] = []
        self._narrowed: dict[int, Fixed] = {}
        self._early, self._sharp, self._exact = (
            early_rescales(graph),
            sharp_values(graph),
            exact_values(graph),
        )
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
            case real.MatrixProduct():
                return self._matrix_product(node)
            case real.Embedding():
                return self._embedding(at, node)
            case real.Softmax() | real.LogSoftmax():
                return self._softmax(at, node)
            case real.Normalize():
                return self._normalize(at, node)
            case real.Max():
                x = self._narrow(node.sources[0])
                return self.plan.emit(partial(integer.Max, index=node.index), [x], node.size, x)
            case real.Argmax():
                return self._argmax(node, self.values[node.sources[0]])
        raise TypeError(f"{type(node).__name__} has no integer form.")

    def _input(self, at: int, node: real.Input) -> Fixed:
        low, high = self._ranges.of_input(node)
        unit = 1.0 if at in self._exact or node.bounds else self._unit(node, max(-low, high))
        bits = Interval.around((round(low / unit), round(high / unit))).width(signed := low < 0)
        x = Fixed(0, unit, Interval.of_width(bits, signed), signed, False)
        x = self.plan.emit(integer.Input, [], node.size, x)
        return x if at in self._exact or node.bounds else self._rounded(at, x, unit, max(-low, high))

    def _linear(self, at: int, node: real.Linear, x: Fixed, *, one_hot: bool = False) -> Fixed:
        site, magnitude = Site(node.origin.key, "weight"), largest(node.weight)
        unit = 1.0
        if at not in self._exact:
            unit = self._scales.product_unit(site, magnitude, x.unit)
            self.roundings.append(Rounding(site, at, len(self.plan.steps), unit / x.unit, magnitude))
        bits = round(magnitude / (unit / x.unit)).bit_length() + 1
        self.plan.check_width(bits)
        bias = None if node.bias is None else rounded(node.bias, unit)
        whole = rounded_map(node.weight, unit / x.unit, bits, bias, x.bounds)
        step = partial(
            integer.Linear,
            geometry=node.geometry,
            bias=None if bias is None else self.plan.keep("bias", bias),
            weight=self.plan.keep("weight", whole.weight),
            norm_bits=whole.norm_bits,
            weight_bits=bits,
        )
        bounds = Interval.around(map(int, whole.weight.aminmax())) if one_hot else whole.bounds
        return self.plan.emit(step, [x], node.size, Fixed(0, unit, bounds, True, True))

    def _embedding(self, at: int, node: real.Embedding) -> Fixed:
        ids, (tokens, channels) = self._narrow(node.sources[0]), node.weight.shape
        x = one_hot(self.plan, ids, tokens)
        geometry = Geometry.dense(self.plan.size(ids), self.plan.size(x) // self.plan.size(ids), channels)
        weight = transposed(node.weight, geometry.channels).view(geometry.weight_shape)
        linear = real.Linear(node.sources, node.size, node.origin, geometry, weight, None)
        return self._linear(at, linear, x, one_hot=True)

    def _matrix_product(self, node: real.MatrixProduct) -> Fixed:
        (x, y), left, bounds = map(self._narrow, node.sources), self._graph.nodes[node.sources[0]], None
        if isinstance(left, real.Softmax) and left.length == node.depth:
            most = softmax.row_bound(x, node.depth)
            bounds = Interval(-most, most).product(y.bounds)
        return self.plan.matrix_product(x, y, node.rows, node.depth, node.columns, bounds)

    def _argmax(self, node: real.Argmax, x: Fixed) -> Fixed:
        labels = Fixed(0, 1.0, Interval(0, int(node.labels.max())), signed=False, accumulator=False)
        # A backend may carry each label, with a spare bit, below its value.
        self.plan.check_width(x.bits + labels.bounds.width(False) + 1)
        return self.plan.emit(
            partial(integer.Argmax, index=node.index, labels=node.labels), [x], node.size, labels
        )

    def _add(self, at: int, node: real.Add) -> Fixed:
        sources, unit, inexact = self._align(node.sources, node.coefficients)
        unit = 1.0 if at in self._exact else unit
        units = [c * x.unit for c, x in zip(node.coefficients, sources, strict=True)]
        if node.bias is None:
            return self._sum(sources, units, None, unit, inexact)
        if at in self._exact or (node.public and not (node.bias.double() / unit).frac().any()):
            return self._sum(sources, units, rounded(node.bias, unit), unit, inexact)
        site, magnitude = Site(node.origin.key, "weight"), largest(node.bias)
        shift = self._scales.shift(site, magnitude, unit)
        self.roundings.append(
            Rounding(site, at, len(self.plan.steps), unit * 2.0**shift, magnitude, max(shift, 0))
        )
        unit *= 2.0 ** min(shift, 0)
        return self._sum(sources, units, rounded(node.bias, unit), unit, inexact)

    def _gather(self, at: int, node: real.Gather) -> Fixed:
        if real.is_zero(node):
            return self.plan.gather(
                [Fixed(self.values[node.sources[0]].at, 1.0, Interval(0, 0), False, False)], node.index
            )
        sources, unit, inexact = self._align(node.sources, [1.0] * len(node.sources), at in self._early)
        parts = [self._sum([x], [x.unit], None, unit, inexact) for x in sources]
        return replace(self.plan.gather(parts, node.index), unit=unit * node.factor)

    def _function(self, at: int, node: real.Function) -> Fixed:
        x, limit = self._narrow(node.sources[0]), self._ranges.limit(node.origin.key) or 1.0
        unit = self._unit(node, limit)
        curve = functions.Curve(node.formula, x.unit, unit, _kept(limit, unit))
        return self._rounded(at, functions.apply(self.plan, x, curve), unit, limit)

    def _softmax(self, at: int, node: real.Softmax | real.LogSoftmax) -> Fixed:
        x, *hidden = map(self._narrow, node.sources)
        unit = min(2.0 ** floor_log2(self._unit(node, 1.0)), softmax.COARSEST_UNIT)
        if isinstance(node, real.LogSoftmax):
            return self._rounded(at, softmax.log_softmax(self.plan, x, node.length, unit), unit, 1.0)
        y = softmax.softmax(self.plan, x, hidden[0] if hidden else None, node.length, node.empty, unit)
        return self._rounded(at, y, unit, 1.0)

    def _normalize(self, at: int, node: real.Normalize) -> Fixed:
        limit = min(self._ranges.limit(node.origin.key) or math.inf, 1.25 * math.sqrt(node.length))
        x, unit = self._narrow(node.sources[0]), self._unit(node, limit)
        return self._rounded(
            at, normalize(self.plan, x, node, self._ranges.floor(node), unit, limit), unit, limit
        )

    def _unit(self, node: real.Node, magnitude: float) -> float:
        return self._scales.input_unit(Site(node.origin.key, "value"), magnitude)

    def _rounded(self, at: int, value: Fixed, unit: float, magnitude: float) -> Fixed:
        """Note that the node's value was made in the unit that `_unit` gave."""
        site = Site(self._graph.nodes[at].origin.key, "value")
        self.roundings.append(Rounding(site, at, value.at, unit, magnitude))
        return value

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
        if at in self._exact:
            return self.plan.rescale(x, 0, rectify=rectify)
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
