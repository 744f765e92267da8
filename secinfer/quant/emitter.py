"""Appends steps to a plan, each with a proven width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from secinfer.errors import PrecisionError
from secinfer.ops.ring import ring_for
from secinfer.plan import program as integer
from secinfer.quant.proof import Interval, sum_bounds
from secinfer.quant.ranges import largest


@dataclass(frozen=True)
class Fixed:
    """A real value: the integer of plan step `at`, times `unit`."""

    at: int
    unit: float
    bounds: Interval  # it may depend on the weights, so only its width may enter the plan
    signed: bool
    accumulator: bool  # it holds a product that has not been rescaled

    @property
    def magnitude(self) -> float:
        return max(-self.bounds.low, self.bounds.high) * self.unit

    @property
    def bits(self) -> int:
        return self.bounds.width(self.signed)

    @property
    def public_bounds(self) -> Interval:
        return Interval.of_width(self.bits, self.signed)


class Emitter:
    """Set `where` to the place in the model that the next steps come from.

    Where a method takes `bounds`, its caller has proven them, more tightly than intervals alone can.
    """

    def __init__(self, widest: int, rounds_at_random: bool, direct_bits: int) -> None:
        self.steps: list[integer.Step] = []
        self.weights: integer.Weights = {}
        self.where = ""
        self.yielding: set[int] = set()  # sums of squares, which would drop bits before they outgrew `widest`
        self.rounds_at_random, self.direct_bits = rounds_at_random, direct_bits
        self.widest = widest

    def size(self, x: Fixed) -> int:
        return self.steps[x.at].size

    def emit(
        self, step: Callable[..., integer.Step], sources: Sequence[Fixed], size: int, result: Fixed
    ) -> Fixed:
        self.check_width(result.bits)
        self.steps.append(step(tuple(x.at for x in sources), size, result.bits, result.signed, self.where))
        return replace(result, at=len(self.steps) - 1)

    def add(
        self,
        sources: Sequence[Fixed],
        coefficients: Sequence[int],
        bias: Tensor | int | None = None,
        *,
        unit: float,
        bounds: Interval | None = None,
    ) -> Fixed:
        """The sum of the sources' integers, each times its coefficient, plus whole numbers that repeat."""
        if isinstance(bias, int):
            self.check_width(bias.bit_length() + 1)
            bias = torch.tensor([bias]) if bias else None
        if list(coefficients) == [1] and bias is None and bounds is None:
            return replace(sources[0], unit=unit)
        terms = [x.bounds.times(c) for c, x in zip(coefficients, sources, strict=True)]
        name, bias_size = None, 0
        if bias is not None:
            name, bias_size = self.keep("bias", bias), len(bias)
            terms.append(Interval.around(map(int, bias.aminmax())))
        signed = bias is not None or min(coefficients) < 0 or any(x.signed for x in sources)
        if bounds:
            signed = bounds.low < 0
        result = Fixed(0, unit, bounds or sum_bounds(terms), signed, any(x.accumulator for x in sources))
        step = partial(integer.Add, coefficients=tuple(coefficients), bias=name, bias_size=bias_size)
        return self.emit(step, sources, self.size(sources[0]), result)

    def gather(self, sources: Sequence[Fixed], index: Tensor) -> Fixed:
        """The sources all have one unit."""
        bounds = Interval.around(end for x in sources for end in x.bounds).times(len(index))
        signed, accumulator = any(x.signed for x in sources), any(x.accumulator for x in sources)
        result = Fixed(0, sources[0].unit, bounds, signed, accumulator)
        step = partial(integer.Gather, index=index.int().contiguous())
        return self.emit(step, sources, index.shape[1], result)

    def rescale(
        self, x: Fixed, shift: int, kept: int | None = None, *, rectify: bool = False, blur: int = 0
    ) -> Fixed:
        """Drop `shift` bits. A result that does not fit `kept` signed bits sets the range bit."""
        reach = (1 << blur) >> 1
        high = x.bounds.high + self.rounding_reach(shift) + (reach << shift)
        width = max(Interval(x.bounds.low - (reach << shift), high).width(True), shift + 2)
        if kept and blur:
            width = max(width, shift + kept)
        self.check_width(width)
        kept = min(kept or width, width - shift)
        low, high = Interval.of_width(kept - rectify, not rectify)
        result = Fixed(0, x.unit * 2.0**shift, Interval(low - reach, high + reach), low < reach, False)
        step = partial(
            integer.Rescale,
            shift=shift,
            width=width,
            rectify=rectify,
            random=self.rounds_at_random,
            blur=blur,
        )
        result = self.emit(step, [x], self.size(x), result)
        if blur:
            return result
        proven = Interval(
            max(low, x.bounds.low >> shift), min(high, x.bounds.high + self.rounding_reach(shift) >> shift)
        )
        return replace(result, bounds=proven)

    def rounding_reach(self, shift: int) -> int:
        """The furthest that a `Rescale` moves a value up."""
        return (1 << shift) - 1 if self.rounds_at_random else (1 << shift) >> 1

    def not_negative(self, x: Fixed) -> Fixed:
        if not x.signed:
            x = self.add([x], [1], unit=x.unit, bounds=Interval(-1, x.bounds.high))
        return self.emit(integer.NotNegative, [x], self.size(x), Fixed(0, 1.0, Interval(0, 1), False, False))

    def product(self, x: Fixed, y: Fixed, bounds: Interval | None = None) -> Fixed:
        result = Fixed(0, x.unit * y.unit, bounds or x.bounds.product(y.bounds), True, True)
        return self.emit(integer.Product, [x, y], self.size(x), result)

    def matrix_product(
        self, x: Fixed, y: Fixed, rows: int, depth: int, columns: int, bounds: Interval | None = None
    ) -> Fixed:
        matrices = self.size(x) // (rows * depth)
        step = partial(integer.MatrixProduct, matrices=matrices, rows=rows, depth=depth, columns=columns)
        bounds = bounds or x.bounds.product(y.bounds).times(depth)
        return self.emit(
            step, [x, y], matrices * rows * columns, Fixed(0, x.unit * y.unit, bounds, True, True)
        )

    def joined_lookup(self, index: Fixed, tables: Sequence[Sequence[int]], unit: float) -> Fixed:
        """Each table's entries in turn. A table starts at the low end of the index's width."""
        if index.bits != self.steps[index.at].bits:
            index = self.add([index], [1], unit=index.unit, bounds=index.public_bounds)
        bounds = Interval.around(entry for table in tables for entry in table)
        self.check_width(bounds.width(True))
        padded = [[*table, *[0] * ((1 << index.bits) - len(table))] for table in tables]
        step, size = partial(integer.Lookup, table=torch.tensor(padded)), len(tables) * self.size(index)
        return self.emit(step, [index], size, Fixed(0, unit, bounds, bounds.low < 0, False))

    def lookup(self, index: Fixed, tables: Sequence[Sequence[int]], units: Sequence[float]) -> list[Fixed]:
        joined = self.joined_lookup(index, tables, units[0])
        if len(tables) == 1:
            return [joined]
        parts = [
            replace(joined, unit=u, bounds=Interval.around(t)) for t, u in zip(tables, units, strict=True)
        ]
        return [self.gather([part], _block(at, self.size(index))) for at, part in enumerate(parts)]

    def keep(self, kind: str, values: Tensor) -> str:
        """Store whole numbers as a weight of the next step, and name them."""
        bits = int(largest(values)).bit_length() + 1
        self.check_width(bits)
        name = f"{len(self.steps)}.{kind}"
        self.weights[name] = values.to(storage_for(bits))
        return name

    def check_width(self, bits: int) -> None:
        if bits > self.widest:
            raise PrecisionError(
                f"{self.where} needs {bits} bits, but the backend has only {self.widest}. "
                "Raise tolerance, lower headroom, or use ScaleQuant() with no fixed setting."
            )


def storage_for(bits: int) -> torch.dtype:
    """The type in which weights of that many signed bits are kept."""
    return torch.int16 if bits <= 16 else ring_for(bits)


@lru_cache(maxsize=16)  # equal layers share it
def _block(number: int, size: int) -> Tensor:
    return torch.arange(number * size, (number + 1) * size, dtype=torch.int32)[None]
