"""The range proof: intervals that hold for every input in range.

The exact bounds depend on the weights, so only their bit widths enter the plan.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Interval(NamedTuple):
    """It always holds zero, which padding reads."""

    low: int
    high: int

    @staticmethod
    def of_width(bits: int, signed: bool) -> "Interval":
        return Interval(-(1 << bits - 1), (1 << bits - 1) - 1) if signed else Interval(0, (1 << bits) - 1)

    @staticmethod
    def around(values: Iterable[int]) -> "Interval":
        ends = [0, *values]
        return Interval(min(ends), max(ends))

    def width(self, signed: bool) -> int:
        if signed:
            return max(self.high, ~self.low, 1).bit_length() + 1
        return max(self.high, 1).bit_length()

    def times(self, factor: int) -> "Interval":
        return Interval.around((self.low * factor, self.high * factor))

    def product(self, other: "Interval") -> "Interval":
        return Interval.around(a * b for a in self for b in other)


def sum_bounds(terms: Iterable[Interval]) -> Interval:
    lows, highs = zip(*terms, strict=True)
    return Interval(sum(lows), sum(highs))


def norm_bits(weight: Tensor) -> int:
    """The width of the largest sum of one output's weights' magnitudes. They are whole numbers in float64."""
    largest = float(weight.flatten(1).abs().sum(1).max())
    return max(math.frexp(largest * (1 + 2.0**-30))[1], 1)


def linear_bounds(weight: Tensor, bias: Tensor | None, source: Interval) -> Interval:
    """The weights and the bias are whole numbers in float64, with output channels first."""
    rows = weight.flatten(1)
    total, size = rows.sum(1), rows.abs().sum(1)
    positive, negative = (size + total) / 2, (size - total) / 2
    offset = torch.zeros_like(total) if bias is None else bias
    low, high = float(source.low), float(source.high)
    # Far more than float64 can lose in these sums, and less than 1 while they are exact.
    slack = (size * (high - low) + offset.abs()) * 2.0**-30
    lowest = (positive * low - negative * high + offset - slack).min()
    highest = (positive * high - negative * low + offset + slack).max()
    return Interval.around((math.ceil(lowest), math.floor(highest)))
