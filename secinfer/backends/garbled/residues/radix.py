"""Mixed-radix digits, which give an exact sign, comparisons, a base extension and bits over primes alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from secinfer.backends.garbled.residues.program import Residue
from secinfer.circuits.arithmetic import Integer, weighted_sum

Residues: TypeAlias = Sequence[Residue]
"""One value, modulo each prime of a base."""


@dataclass(frozen=True)
class MixedRadix:
    """x + offset = d0 + p0 (d1 + p1 (d2 + ...)), where digit i is a wire modulo prime i."""

    digits: list[Residue]
    offset: int

    @staticmethod
    def of(x: Residues, offset: int) -> "MixedRadix":
        """Szabo and Tanaka's conversion. x + offset must be at least zero, and below the base's product."""
        digits, rest = [], [residue + offset for residue in x]
        while rest:
            digit, *rest = rest
            digits.append(digit)
            rest = [(r - digit.to(r.modulus)) * pow(digit.modulus, -1, r.modulus) for r in rest]
        return MixedRadix(digits, offset)

    @staticmethod
    def around_zero(x: Residues, low: int, high: int) -> "MixedRadix":
        """For x from `low` to `high`, with the offset that leaves the sign in the fewest top digits."""
        two_last = sorted(x, key=lambda residue: residue.modulus == 2)
        size = math.prod(residue.modulus for residue in x)
        for below in reversed(range(len(x))):
            for order in (x, two_last):
                unit = math.prod(residue.modulus for residue in order[:below])
                if (offset := -(low // unit) * unit) + high < size:
                    return MixedRadix.of(order, offset)
        raise ValueError(
            f"The base {[r.modulus for r in x]} is too small for the range from {low} to {high}."
        )

    def at_least(self, bound: int) -> Residue:
        """A Boolean wire for x >= bound."""
        tracer, rest = self.digits[0].tracer, max(bound + self.offset, 0)
        reached = tracer.constant(1)
        for digit in self.digits:
            rest, limit = divmod(rest, digit.modulus)
            if reached.node or not reached.shift:
                reached = digit.project(2, limit.__lt__) ^ (digit.project(2, limit.__eq__) & reached)
            else:
                reached = digit.project(2, limit.__le__)
        return tracer.constant(0) if rest else reached

    def residue(self, modulus: int) -> Residue:
        """x modulo one more prime."""
        total = self.digits[0].tracer.constant(0, modulus)
        for digit in reversed(self.digits):
            total = total * digit.modulus + digit.to(modulus)
        return total - self.offset

    def bits(self, width: int) -> list[Residue]:
        """The bits of x + offset, which must fit `width`, by Horner's rule on Boolean wires."""
        zero = self.digits[0].tracer.constant(0)
        total, largest, below = Integer([zero], False), 0, math.prod(digit.modulus for digit in self.digits)
        for digit in reversed(self.digits):
            p = digit.modulus
            below //= p
            largest = min(largest * p + p - 1, ((1 << width) - 1) // below)
            length = max(largest.bit_length(), 1)
            last = Integer([_bit(digit, i) for i in range((p - 1).bit_length())], False)
            total = Integer(weighted_sum([(1, last), (p, total)], zero, length).resized(length), False)
        return total.bits


def _bit(digit: Residue, position: int) -> Residue:
    return digit.project(2, lambda value: value >> position)
