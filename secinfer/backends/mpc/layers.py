"""The nonlinear layers, as scripts over a protocol's share primitives.

Each layer is a small public description, so that equal layers share one compiled script.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

import numpy as np

from secinfer.backends.mpc.bits import BlockSubtractor, SharedBit
from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.shares import Masked, Shares
from secinfer.circuits.lookup import lookup
from secinfer.circuits.subtract import RippleSubtractor, Subtractor
from secinfer.circuits.wire import all_set
from secinfer.crypto.parameters import DIGEST_BITS

BIT = Format(Form.MASKED, 1)


class Adder(StrEnum):
    RIPPLE = "ripple"
    PREFIX = "prefix"

    @property
    def fan_in(self) -> int:
        """Three inputs a gate halve the ripple's rounds at no cost in bytes; four give 4-bit blocks."""
        return 3 if self is Adder.RIPPLE else 4

    def subtract(self, shares: Shares, x: Masked, bits: int) -> Subtractor[SharedBit]:
        circuit = RippleSubtractor if self is Adder.RIPPLE else BlockSubtractor
        return circuit(*shares.operands(x, bits))


@dataclass(frozen=True)
class Layer(ABC):
    adder: Adder
    source: Format
    result: Format

    @property
    def word_bits(self) -> int:
        return 8 * max(self.source.ring.itemsize, self.result.ring.itemsize)

    @abstractmethod
    def write(self, shares: Shares) -> None: ...

    def _argument(self, shares: Shares, slot: int = 0) -> Masked:
        return shares.argument(slot, self.source.form, self.source.bits)


@dataclass(frozen=True)
class Convert(Layer):
    """The same value in another format. It lies from `low` up to `low + 2^(source.bits-1)`."""

    low: int

    def write(self, shares: Shares) -> None:
        _finish(shares, self._argument(shares), self.low, self.source.bits, self.result)


@dataclass(frozen=True)
class Admit(Layer):
    """An input whose owner is not trusted to have kept it from `low` up to `low + 2^bits`."""

    low: int
    bits: int

    def write(self, shares: Shares) -> None:
        x = self._argument(shares)
        shares.result(x, self.result)
        if self.bits < self.source.bits:
            shares.alarms(self.adder.subtract(shares, x + -self.low, self.source.bits).overflow(self.bits))


@dataclass(frozen=True)
class RescaleLayer(Layer):
    """A plan's `Rescale`: rounding, ReLU and the range check from one subtraction."""

    shift: int
    kept: int
    width: int
    rectify: bool

    def write(self, shares: Shares) -> None:
        top, low = self.shift + self.kept, -(1 << self.kept - 1)
        # With this offset, a value in range has no bit set from `top` up, and bit top - 1 says y >= 0.
        x = self._argument(shares) + ((1 << self.shift) >> 1) + (1 << top - 1)
        subtractor = self.adder.subtract(shares, x, self.width)
        bits = self.kept + (not self.rectify)
        less = subtractor.borrow(self.shift) if self.shift else None
        keep = subtractor.difference(top - 1) if self.rectify else None
        y = shares.select(x.field(self.shift, bits) + low, bits, keep=keep, less=less)
        _finish(shares, y, 0 if self.rectify else low, bits, self.result)
        if top < self.width:
            shares.alarms(subtractor.overflow(top))


@dataclass(frozen=True)
class KeyBitRescale(RescaleLayer):
    """A `Rescale` that is `random`, and may have `blur`: PIGEON's key-bit ReLU, with the range check kept.

    Dropping the low bits of both the masked value and the mask drops those of x plus a uniform number.
    So the rounding takes no circuit, and only the top bits enter the subtraction.
    """

    blur: int

    def write(self, shares: Shares) -> None:
        reach, dropped, seen = (1 << self.blur) >> 1, self.shift + self.blur, self.kept - self.blur
        x, offset = self._argument(shares), (1 << self.kept - 1) - reach
        if self.source.form is Form.MASKED:
            x = shares.stir(x)
        x += offset << self.shift
        subtractor = self.adder.subtract(shares, x.field(dropped, self.width - dropped), self.width - dropped)
        bits = self.kept + (not self.rectify) + bool(self.blur)
        keep = subtractor.difference(seen - 1) if self.rectify else None
        y = shares.select(x.field(self.shift, bits) + -offset, bits, keep=keep, less=None)
        _finish(shares, y, -reach if self.rectify else -reach - (1 << self.kept - 1), bits, self.result)
        if self.shift + self.kept < self.width:
            shares.alarms(subtractor.overflow(seen))


@dataclass(frozen=True)
class Larger(Layer):
    """The larger of two values whose difference fits `source.bits` signed bits."""

    def write(self, shares: Shares) -> None:
        a, b, bits = self._argument(shares, 0), self._argument(shares, 1), self.source.bits
        a_wins = self.adder.subtract(shares, a - b + (1 << bits - 1), bits).difference(bits - 1)
        shares.result(b + shares.select(a - b, bits, keep=a_wins, less=None), self.result)


@dataclass(frozen=True)
class Sign(Layer):
    """A plan's `NotNegative`."""

    def write(self, shares: Shares) -> None:
        bits = self.source.bits
        top = self.adder.subtract(shares, self._argument(shares) + (1 << bits - 1), bits).difference(bits - 1)
        shares.result(shares.compose([top], self.result.bits), self.result)


@dataclass(frozen=True)
class Table(Layer):
    """A plan's `Lookup`, with a result for each function. Its argument starts at `low`."""

    low: int
    functions: tuple[tuple[int, ...], ...]

    def write(self, shares: Shares) -> None:
        subtractor = self.adder.subtract(shares, self._argument(shares) + -self.low, self.source.bits)
        index = [subtractor.difference(place) for place in range(self.source.bits)]
        lows = [min(values) for values in self.functions]
        widths = [
            min((max(values) - min(values)).bit_length(), self.result.bits) for values in self.functions
        ]
        planes = [
            [(value - low) >> place & 1 for value in values]
            for values, low, width in zip(self.functions, lows, widths, strict=True)
            for place in range(width)
        ]
        wires = lookup(index, np.array(planes, dtype=np.bool_).reshape(-1, 1 << len(index)), SharedBit.open)
        for low, width in zip(lows, widths, strict=True):
            bits = min(width + 1, self.result.bits)
            _finish(shares, shares.compose(list(islice(wires, width)), bits) + low, low, bits, self.result)


@dataclass(frozen=True)
class Verdict(Layer):
    """From a sample's digest to the bit that says all its values were in range."""

    def write(self, shares: Shares) -> None:
        in_range = all_set([~bit for bit in shares.digest(0, DIGEST_BITS)])
        shares.result(shares.number(in_range), self.result)


@dataclass(frozen=True)
class Release(Layer):
    """An output, zeroed unless the second argument, if `guarded`, is set. No higher bit is left in it."""

    guarded: bool

    def write(self, shares: Shares) -> None:
        x, bits = self._argument(shares), self.source.bits
        if self.guarded:
            (known,), (mask,) = shares.operands(shares.argument(1, BIT.form, BIT.bits), BIT.bits)
            x = shares.select(x, bits, keep=known ^ mask, less=None)
        shares.result(x.field(0, bits), self.result)


def _finish(shares: Shares, x: Masked, low: int, bits: int, wanted: Format) -> None:
    if wanted.bits > bits:
        x = shares.widen(x + -low, bits, wanted.bits) + low
    shares.result(x, wanted)
