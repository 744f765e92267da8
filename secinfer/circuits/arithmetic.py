"""Sums and products of integers. Each is exact, or right modulo 2^width if it needs more bits than that.

The counts of AND gates hold for wires that fold constants and drop the gates that nothing reads.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple

from secinfer.circuits.subtract import RippleSubtractor
from secinfer.circuits.wire import W


class Integer(NamedTuple, Generic[W]):
    bits: list[W]  # lowest first
    signed: bool  # in two's complement

    @property
    def zero(self) -> W:
        return self.bits[0] ^ self.bits[0]

    @property
    def sign(self) -> W:
        return self.bits[-1] if self.signed else self.zero

    def length(self, *, signed: bool) -> int:
        """The bits that it takes as a signed number, or else as it is."""
        return len(self.bits) + (signed and not self.signed)

    def resized(self, width: int) -> list[W]:
        return (self.bits + [self.sign] * (width - len(self.bits)))[:width]

    def shifted(self, places: int) -> "Integer[W]":
        return Integer([self.zero] * places + self.bits, self.signed)


def constant(value: int, zero: W) -> Integer[W]:
    length = max(max(value, ~value).bit_length() + (value < 0), 1)
    return Integer([~zero if value >> bit & 1 else zero for bit in range(length)], value < 0)


def ripple(a: Sequence[W], b: Sequence[W], carry: W) -> list[W]:
    """a + b + carry in as many bits, with one AND for each but the last."""
    bits = []
    for x, y in zip(a, b, strict=True):
        differ = x ^ carry
        bits.append(differ ^ y)
        carry = (differ & (y ^ carry)) ^ carry
    return bits


def add_or_subtract(a: Sequence[W], b: Sequence[W], minus: W) -> list[W]:
    """a - b if `minus` is set, and else a + b. The choice is free, since -b is ~b + 1."""
    return ripple(a, [bit ^ minus for bit in b], minus)


def add(a: Integer[W], b: Integer[W], width: int) -> Integer[W]:
    signed = a.signed or b.signed
    length = min(width, max(a.length(signed=signed), b.length(signed=signed)) + 1)
    return Integer(ripple(a.resized(length), b.resized(length), a.zero), signed)


def subtract(a: Integer[W], b: Integer[W], width: int) -> Integer[W]:
    mixed = a.signed or b.signed
    length = min(width, max(a.length(signed=mixed), b.length(signed=mixed)) + 1)
    subtractor = RippleSubtractor(a.resized(length), b.resized(length))
    return Integer([subtractor.difference(bit) for bit in range(length)], signed=True)


def total(terms: Iterable[Integer[W]], width: int) -> Integer[W]:
    """A tree, so that most adders are narrow. It holds one partial sum for each level."""
    sums: list[Integer[W]] = []
    for count, term in enumerate(terms, start=1):
        sums.append(term)
        for _ in range((count & -count).bit_length() - 1):
            sums.append(add(sums.pop(), sums.pop(), width))
    while len(sums) > 1:
        sums.append(add(sums.pop(), sums.pop(), width))
    return sums[0]


def weighted_sum(terms: Iterable[tuple[int, Integer[W]]], zero: W, width: int) -> Integer[W]:
    """Each term times its public factor, by shifts and adds."""
    result = None
    for factor, x in terms:
        for place, digit in _sparse_digits(factor):
            term = x.shifted(place)
            if digit < 0:
                result = subtract(result or constant(0, zero), term, width)
            else:
                result = add(result, term, width) if result else term
    return result or constant(0, zero)


def multiply_by(x: Integer[W], factor: int, width: int) -> Integer[W]:
    return weighted_sum([(factor, x)], x.zero, width)


def multiply(x: Integer[W], y: Integer[W], width: int) -> Integer[W]:
    """About one AND for each pair of bits, which is half of what the schoolbook takes.

    An odd number is a sum of +1 or -1 times each power of two, and its bits give the signs. So x times
    (y | 1) needs adders alone, and x is taken off first where y is even.
    """
    if len(y.bits) > len(x.bits):
        x, y = y, x
    if len(y.bits) == 1 and not y.signed:
        return Integer([bit & y.bits[0] for bit in x.bits], x.signed)
    even = ~y.bits[0]
    masked = Integer([bit & even for bit in x.bits], x.signed)
    result = subtract(constant(0, x.zero), masked, width)
    digits = y.resized(max(2, y.length(signed=True)))
    for place, minus in enumerate([*(~bit for bit in digits[1:-1]), digits[-1]][:width]):
        bits = result.resized(min(width, place + len(x.bits) + 2))
        high = add_or_subtract(bits[place:], x.resized(len(bits) - place), minus)
        result = Integer(bits[:place] + high, signed=True)
    return Integer(result.resized(min(width, len(x.bits) + len(y.bits))), x.signed or y.signed)


def power(x: Integer[W], exponent: int, width: int) -> Integer[W]:
    """By squaring, for a public exponent that is not negative."""
    result = x if exponent else constant(1, x.zero)
    for bit in reversed(range(exponent.bit_length() - 1)):
        result = multiply(result, result, width)
        if exponent >> bit & 1:
            result = multiply(result, x, width)
    return result


def _sparse_digits(number: int) -> Iterator[tuple[int, int]]:
    """The places and digits of the non-adjacent form, which has the fewest digits of +1 and -1."""
    place = 0
    while number:
        if number & 1:
            digit = 2 - number % 4
            yield place, digit
            number -= digit
        number, place = number >> 1, place + 1
