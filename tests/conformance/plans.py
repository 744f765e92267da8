"""Hand-built plans that cover every operation, with inputs that reach the ends of their ranges."""

from functools import partial

import torch

from secinfer.ops.geometry import Geometry
from secinfer.plan import program
from secinfer.quant.proof import Interval, linear_bounds, norm_bits, sum_bounds


class Sketch:
    """Builds a plan step by step, and proves each step's width."""

    def __init__(self, seed=0, rounds_at_random=False):
        self.rounds_at_random = rounds_at_random
        self.random = torch.Generator().manual_seed(seed)
        self.steps, self.weights = [], {}

    def plan(self, *outputs):
        return program.Plan(tuple(self.steps), outputs or (len(self.steps) - 1,))

    def integers(self, shape, bits, signed=True):
        """Uniform, but with a third of them at an end of the range or next to zero."""
        low, high = Interval.of_width(bits, signed)
        values = torch.randint(low, high + 1, shape, generator=self.random)
        edges = torch.tensor([low, high, 0, 1, max(low, -1)])
        chosen = edges[torch.randint(len(edges), shape, generator=self.random)]
        return torch.where(torch.rand(shape, generator=self.random) < 1 / 3, chosen, values)

    def samples(self, count):
        return [self.integers((count, step.size), step.bits, step.signed) for step in self.plan().inputs]

    def index(self, terms, size, *sources):
        total = sum(self.steps[source].size for source in sources)
        return torch.randint(-1, total, (terms, size), generator=self.random, dtype=torch.int32)

    def input(self, size, bits, signed=True):
        return self._emit(program.Input, (), size, Interval.of_width(bits, signed), signed)

    def linear(self, x, geometry, bits, bias=True):
        weight = self._weight(geometry.weight_shape, bits)
        bias = self._weight((geometry.out_channels,), bits + 3) if bias else None
        bounds = linear_bounds(
            self.weights[weight].double(), bias and self.weights[bias].double(), self._bounds(x)
        )
        norm = norm_bits(self.weights[weight].double())
        step = partial(
            program.Linear, geometry=geometry, weight=weight, bias=bias, norm_bits=norm, weight_bits=bits
        )
        return self._emit(step, (x,), geometry.out_size, bounds, True)

    def dense(self, x, outputs, bits):
        return self.linear(x, Geometry.dense(1, self.steps[x].size, outputs), bits)

    def add(self, sources, coefficients, bias_size=0):
        bias = self._weight((bias_size,), 9) if bias_size else None
        terms = [self._bounds(x).times(c) for x, c in zip(sources, coefficients, strict=True)]
        bounds = sum_bounds(terms + [Interval.of_width(9, True)] * bool(bias))
        step = partial(program.Add, coefficients=coefficients, bias=bias, bias_size=bias_size)
        return self._emit(step, sources, self.steps[sources[0]].size, bounds, True)

    def gather(self, sources, terms, size):
        bounds = Interval.around(end for x in sources for end in self._bounds(x)).times(terms)
        step = partial(program.Gather, index=self.index(terms, size, *sources))
        return self._emit(step, sources, size, bounds, bounds.low < 0)

    def rescale(self, x, shift, kept=None, rectify=False, blur=0):
        """With no `kept`, every value is in range."""
        (low, high), random, reach = self._bounds(x), self.rounds_at_random, 1 << blur >> 1
        high += (1 << shift) - 1 if random else 1 << shift >> 1
        width = max(Interval(low - (reach << shift), high + (reach << shift)).width(True), shift + 2)
        low, high = Interval.of_width((kept or width - shift) - rectify, not rectify)
        step = partial(program.Rescale, shift=shift, width=width, rectify=rectify, random=random, blur=blur)
        return self._emit(step, (x,), self.steps[x].size, Interval(low - reach, high + reach), low < reach)

    def not_negative(self, x):
        return self._emit(program.NotNegative, (x,), self.steps[x].size, Interval(0, 1), False)

    def product(self, x, y):
        bounds = self._product_bounds(x, y)
        return self._emit(program.Product, (x, y), self.steps[x].size, bounds, bounds.low < 0)

    def matrix_product(self, x, y, matrices, depth):
        rows, columns = (self.steps[z].size // (matrices * depth) for z in (x, y))
        step = partial(program.MatrixProduct, matrices=matrices, rows=rows, depth=depth, columns=columns)
        bounds = self._product_bounds(x, y).times(depth)
        return self._emit(step, (x, y), matrices * rows * columns, bounds, bounds.low < 0)

    def lookup(self, x, functions, bits, signed=True):
        step = partial(
            program.Lookup, table=self.integers((functions, 1 << self.steps[x].bits), bits, signed)
        )
        return self._emit(step, (x,), functions * self.steps[x].size, Interval.of_width(bits, signed), signed)

    def max(self, x, ways, size):
        step = partial(program.Max, index=self.index(ways, size, x))
        return self._emit(step, (x,), size, self._bounds(x), self.steps[x].signed)

    def argmax(self, x, ways, size):
        labels = torch.randint(3 * ways, (ways, size), generator=self.random, dtype=torch.int32)
        step = partial(program.Argmax, index=self.index(ways, size, x), labels=labels)
        return self._emit(step, (x,), size, Interval(0, 3 * ways - 1), False)

    def _bounds(self, x):
        return Interval.of_width(self.steps[x].bits, self.steps[x].signed)

    def _product_bounds(self, x, y):
        return Interval.around(a * b for a in self._bounds(x) for b in self._bounds(y))

    def _weight(self, shape, bits):
        name = f"w{len(self.weights)}"
        self.weights[name] = self.integers(shape, bits)
        return name

    def _emit(self, step, sources, size, bounds, signed):
        self.steps.append(step(tuple(sources), size, bounds.width(signed), signed, f"step {len(self.steps)}"))
        return len(self.steps) - 1


GEOMETRIES = {
    "dense": Geometry.dense(3, 37, 19),
    "3x3": Geometry(5, 7, 3, 5, 7, 70, (3, 3), padding=(1, 1)),
    "strided": Geometry(9, 8, 5, 4, 3, 17, (2, 5), (3, 2), (1, 0)),
    "dilated": Geometry(6, 6, 2, 8, 4, 9, (3, 2), (1, 2), (3, 2), (2, 3)),
    "grouped": Geometry(4, 4, 6, 2, 2, 21, (3, 3), groups=3),
    "depthwise": Geometry(4, 5, 35, 4, 3, 35, (3, 3), (1, 2), (1, 1), groups=35),
    "winograd": Geometry(10, 9, 35, 9, 9, 33, (3, 3), padding=(0, 1)),
    "all padding": Geometry(1, 1, 4, 5, 5, 3, padding=(2, 2)),
}


def linear(sketch, bits, geometry):
    return sketch.plan(sketch.linear(sketch.input(geometry.in_size, bits), geometry, bits))


def rescale(sketch, bits, shift, rectify):
    return sketch.plan(sketch.rescale(sketch.input(67, 2 * bits), shift, rectify=rectify))


def sums_and_moves(sketch, bits):
    x, y = sketch.input(12, bits), sketch.input(12, bits, signed=False)
    product, positive = sketch.dense(x, 12, bits), sketch.rescale(x, 1, rectify=True)
    mixed = sketch.add((product, y, positive), (1, -5, 16), bias_size=4)
    return sketch.plan(sketch.gather((mixed, x), 3, 41), sketch.gather((positive,), 1, 20), y, mixed, mixed)


def maxima(sketch, bits):
    x = sketch.input(30, 2 * bits)
    largest = sketch.max(sketch.max(sketch.rescale(x, 3, rectify=True), 3, 20), 4, 9)
    return sketch.plan(sketch.dense(largest, 4, 3), sketch.max(x, 7, 33), sketch.max(x, 1, 5))


def argmax(sketch, bits):
    ties, scores = sketch.input(20, 2), sketch.dense(sketch.input(8, bits), 10, bits)
    return sketch.plan(
        sketch.argmax(scores, 10, 3),
        sketch.gather((sketch.argmax(ties, 5, 40), sketch.argmax(ties, 2, 9)), 1, 30),
    )


def signs(sketch, bits):
    x = sketch.input(37, bits)
    of_product = sketch.not_negative(sketch.dense(x, 9, bits))
    return sketch.plan(sketch.not_negative(x), of_product, sketch.dense(of_product, 3, bits))


def products(sketch, bits):
    x, y = sketch.input(35, bits), sketch.input(35, bits, signed=False)
    square = sketch.rescale(sketch.product(x, x), bits, kept=bits)
    total = sketch.add((sketch.product(square, y), sketch.dense(y, 35, bits), x), (1, -1, 3))
    return sketch.plan(total, sketch.product(y, y), sketch.product(sketch.not_negative(x), y))


def matrix_products(sketch, bits):
    x, y = sketch.input(3 * 2 * 5, bits), sketch.input(3 * 5 * 4, bits, signed=False)
    scores = sketch.rescale(sketch.matrix_product(x, y, 3, 5), bits + 2)
    return sketch.plan(sketch.matrix_product(scores, y, 3, 4), sketch.matrix_product(x, x, 1, 30))


def lookups(sketch, bits):
    x, y = sketch.input(35, 12), sketch.input(9, 3, signed=False)
    first = sketch.lookup(sketch.rescale(x, 6), 2, bits)
    return sketch.plan(sketch.dense(first, 4, bits), sketch.lookup(y, 1, 2 * bits, signed=False), first)


def residual_block(sketch, bits):
    """It changes ring on the way, and some samples leave their range."""
    x = sketch.input(4 * 4 * 3, 8)
    conv = Geometry(4, 4, 3, 4, 4, 3, (3, 3), padding=(1, 1))
    first = sketch.rescale(sketch.linear(x, conv, 8), 6, rectify=True)
    total = sketch.add((sketch.linear(first, conv, bits), first), (1, 1 << bits - 2))
    second = sketch.rescale(total, bits + 1, kept=10)
    return sketch.plan(sketch.dense(sketch.gather((second,), 4, 12), 5, 6))


CASES = {
    **{f"linear {name}": partial(linear, geometry=geometry) for name, geometry in GEOMETRIES.items()},
    **{f"rescale by {shift}": partial(rescale, shift=shift, rectify=False) for shift in (0, 1, 11)},
    **{f"relu by {shift}": partial(rescale, shift=shift, rectify=True) for shift in (0, 1, 11)},
    **{case.__name__: case for case in (sums_and_moves, maxima, argmax, residual_block)},
    **{case.__name__: case for case in (signs, products, matrix_products, lookups)},
}
RINGS = {"32-bit": 10, "64-bit": 24}  # the bits of a factor
