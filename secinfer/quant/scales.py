"""What one integer step is worth at each place in a graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Site(NamedTuple):
    """A place where real numbers are rounded: a node's value, or its weights."""

    key: str
    kind: Literal["value", "weight"]


class Scales(ABC):
    """A unit is the real value of the integer 1. `magnitude` is the largest real that is rounded."""

    @abstractmethod
    def input_unit(self, site: Site, magnitude: float) -> float: ...

    @abstractmethod
    def product_unit(self, site: Site, magnitude: float, source_unit: float) -> float: ...

    @abstractmethod
    def shift(self, site: Site, magnitude: float, unit: float) -> int:
        """How many bits to drop from a value in this unit, or to add if negative."""


@dataclass(frozen=True)
class OneFactor(Scales):
    """Dash's SimpleQuant (section 4.1): everything is multiplied by alpha, and nothing is rescaled."""

    alpha: float

    def input_unit(self, site: Site, magnitude: float) -> float:
        return 1 / self.alpha

    def product_unit(self, site: Site, magnitude: float, source_unit: float) -> float:
        return source_unit / self.alpha

    def shift(self, site: Site, magnitude: float, unit: float) -> int:
        return -max(0, floor_log2(unit * self.alpha))  # a comparison's result, say, is coarser than an input


class PowersOfTwo(Scales):
    """Dash's ScaleQuant (section 4.1): each site is multiplied by a power of two."""

    @abstractmethod
    def exponent(self, site: Site, magnitude: float) -> int: ...

    def input_unit(self, site: Site, magnitude: float) -> float:
        return 2.0 ** -self.exponent(site, magnitude)

    def product_unit(self, site: Site, magnitude: float, source_unit: float) -> float:
        # Whatever else is in the source's unit, such as an average's divisor, goes into the weights.
        return 2.0 ** (floor_log2(source_unit) - self.exponent(site, magnitude))

    def shift(self, site: Site, magnitude: float, unit: float) -> int:
        return -self.exponent(site, magnitude) - floor_log2(unit)


@dataclass(frozen=True)
class OneExponent(PowersOfTwo):
    bits: int

    def exponent(self, site: Site, magnitude: float) -> int:
        return self.bits


@dataclass(frozen=True)
class ExponentsBySite(PowersOfTwo):
    """A site that is not listed, as another input shape may bring, gets `default_bits` significant bits."""

    exponents: Mapping[Site, int]
    default_bits: int

    def exponent(self, site: Site, magnitude: float) -> int:
        return self.exponents.get(site, exponent_for(magnitude, self.default_bits))


def floor_log2(x: float) -> int:
    return math.frexp(x)[1] - 1


def exponent_for(magnitude: float, bits: int) -> int:
    """The power of two that gives the magnitude that many bits."""
    return bits - 1 - floor_log2(magnitude or 1.0)
