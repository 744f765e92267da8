"""The kinds of label that a value can have."""

from typing import NamedTuple

from secinfer.backends.garbled.residues.base import Base
from secinfer.plan.program import Step

NO_BASE = Base()


class Number(NamedTuple):
    bits: int
    signed: bool


class Form(NamedTuple):
    planes: int = 0  # the value has digits modulo 2^planes, or none if this is zero
    wires: bool = False  # it has a Boolean wire for each of its bits
    base: Base = NO_BASE  # it has a residue modulo each of these primes

    def __or__(self, other: "Form") -> "Form":
        return Form(max(self.planes, other.planes), self.wires or other.wires, self.base | other.base)


BIT = Number(1, signed=False)
WIRES = Form(wires=True)


def number_of(step: Step) -> Number:
    return Number(step.bits, step.signed)
