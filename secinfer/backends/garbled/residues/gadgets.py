"""Dash's gadgets (Sander et al., sections 3.4 and 4.2), on a value's residues."""

import math
from collections.abc import Iterator
from functools import partial

from secinfer.backends.garbled.residues.moduli import PRIMES
from secinfer.backends.garbled.residues.program import Residue
from secinfer.backends.garbled.residues.radix import MixedRadix, Residues


def size(x: Residues) -> int:
    return math.prod(residue.modulus for residue in x)


def not_negative(x: Residues, accuracy: float = 1.0) -> Residue:
    """A Boolean wire, where the upper half of the base's range stands for the negative numbers.

    It is right for at least that share of the range. Any errors lie around zero and at the two ends.
    """
    if not 0.5 <= accuracy <= 1:
        raise ValueError(f"The sign's accuracy must be from 0.5 to 1, not {accuracy!r}.")
    if accuracy < 1:
        return _approximately_not_negative(x, accuracy)
    return MixedRadix.around_zero(x, -(size(x) // 2), (size(x) - 1) // 2).at_least(0)


def relu(x: Residues, keep: Residue) -> list[Residue]:
    """x times the wire that says it is not negative, by a mixed-modulus half gate for each prime."""
    return [residue * keep for residue in x]


def sign_activation(x: Residues, accuracy: float = 1.0) -> list[Residue]:
    """-1 below zero, and 1 from zero up."""
    positive = not_negative(x, accuracy)
    return [positive.to(residue.modulus) * 2 - 1 for residue in x]


def select(choice: Residue, if_set: Residues, if_clear: Residues) -> list[Residue]:
    return [y + (x - y) * choice for x, y in zip(if_set, if_clear, strict=True)]


def larger(x: Residues, y: Residues, bits: int) -> list[Residue]:
    """Of two values of that many bits. The base must hold their difference."""
    difference, most = [a - b for a, b in zip(x, y, strict=True)], (1 << bits) - 1
    gain = relu(difference, MixedRadix.around_zero(difference, -most, most).at_least(0))
    return [b + c for b, c in zip(y, gain, strict=True)]


def halve(x: Residues) -> list[Residue]:
    """The scaling gadget, which gives x / 2 rounded up."""
    if x[0].modulus != 2:
        raise ValueError(f"The scaling gadget needs 2 in the base, and {[r.modulus for r in x]} lacks it.")
    parity, *odd = (residue + size(x) // 2 for residue in x)
    halves = [(residue - parity.to(residue.modulus)) * pow(2, -1, residue.modulus) for residue in odd]
    # The base extension: the quotient is in the lower half, so it is odd if an even guess comes out negative.
    is_odd = ~not_negative([parity.tracer.constant(0), *halves])
    return [residue - size(x) // 4 for residue in (is_odd, *halves)]


def scale(x: Residues, shift: int) -> list[Residue]:
    """The plan's rounding from repeated halving: floor((x + h) / 2^s) = ceil((x + h + 1 - 2^s) / 2^s)."""
    scaled = [residue + ((1 << shift >> 1) + 1 - (1 << shift)) for residue in x]
    for _ in range(shift):
        scaled = halve(scaled)
    return scaled


def _approximately_not_negative(x: Residues, accuracy: float) -> Residue:
    """Ball et al.'s gadget (ePrint 2019/338), repaired: every sum is modulo a prime.

    x / size is a sum of one fraction for each prime, modulo 1. Round each to a multiple of 1 / steps, and add
    them digit by digit. The top digit is binary, and is the sign.
    """
    # The sum is off by up to half a step for each prime, on either side of two boundaries.
    needed = min(math.ceil((len(x) + 1) / (1 - accuracy)), len(x) * size(x))
    _, places, radix, modulus = min(_layouts(x, needed))
    steps, tracer = 2 * radix**places, x[0].tracer

    def digit(prime: int, place: int, residue: int) -> int:
        numerator = residue * pow(size(x) // prime, -1, prime) % prime
        rounded: int = (2 * steps * numerator + prime) // (2 * prime) // radix**place
        return rounded % (radix if place < places else 2)

    total = tracer.constant(0, modulus)
    for place in range(places + 1):
        total = total.project(modulus if place < places else 2, radix.__rfloordiv__)
        for residue in x:
            total += residue.project(total.modulus, partial(digit, residue.modulus, place))
    return ~total


def _layouts(x: Residues, needed: int) -> Iterator[tuple[int, int, int, int]]:
    """The ciphertexts, places, radix and modulus of each way to add with that many steps in a half turn."""
    for radix in range(2, PRIMES[-1] // len(x) + 1):
        modulus = next(p for p in PRIMES if p >= len(x) * radix)
        places = next(n for n in range(needed.bit_length() + 1) if radix**n >= needed)
        yield places * (sum(r.modulus - 1 for r in x) + modulus - 1), places, radix, modulus
