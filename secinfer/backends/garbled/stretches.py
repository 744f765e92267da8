"""Cuts a plan into stretches of sums and products, each of which has one kind of label.

Every other step works on bits, and converts from the stretch before it and to the stretches after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import UnionType
from typing import TypeAlias

from secinfer.backends.garbled.forms import WIRES, Form
from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.plan.program import Add, Gather, Linear, MatrixProduct, NotNegative, Plan, Product, Rescale

Free: TypeAlias = Linear | Add | Gather
Multiplying: TypeAlias = Product | MatrixProduct


class Kind(IntEnum):
    RING = 0  # digits modulo 2^k, and Boolean wires for products
    BOOLEAN = 1
    PRIMES = 2  # residues
    ONE_STEP = 3  # residues modulo odd primes, and digits modulo the power of two that a rescale divides by


Choice: TypeAlias = Sequence[Kind]
"""The kind of each stretch."""


@dataclass(frozen=True)
class Stretch:
    steps: tuple[int, ...]
    neighbours: tuple[int, ...]  # the other steps that it reads, or that read it
    bits: int  # the most that a neighbour reads
    shift: int  # the least rescale that follows it, or zero if there is none or it has a product of secrets


def decomposed_bits(step: Rescale) -> int:
    return max(step.width, step.shift + step.kept)


class Layout:
    """A plan's stretches, and the forms that its values take under any choice.

    `base` is a user's own for every stretch of residues, and `accuracy` that of Dash's sign gadget.
    """

    def __init__(self, plan: Plan, base: Base | None = None, accuracy: float = 1.0) -> None:
        self.plan, self._base, self.accuracy = plan, base, accuracy
        self._readers: list[list[int]] = [[] for _ in plan.steps]
        for at, step in enumerate(plan.steps):
            for source in step.sources:
                self._readers[source].append(at)
        self.stretches: list[Stretch] = []
        self.stretch_of: dict[int, int] = {}
        for at in range(len(plan.steps)):
            if self._is_arithmetic(at) and at not in self.stretch_of:
                self.stretches.append(self._grow(at))
        self._planes = [1] * len(plan.steps)  # the narrowest modulus, in a ring
        for at in reversed(range(len(plan.steps))):
            free = (reader for reader in self._readers[at] if isinstance(plan.steps[reader], Free))
            self._planes[at] = max([self._bits_read(at, Free), *(self._planes[reader] for reader in free)])

    def made_in(self, at: int, choice: Choice) -> Form:
        """The form in which a step works out its value."""
        if at not in self.stretch_of:
            return WIRES
        stretch = self.stretches[self.stretch_of[at]]
        match choice[self.stretch_of[at]]:
            case Kind.RING if isinstance(self.plan.steps[at], Free):
                return Form(self._planes[at])
            case Kind.PRIMES:
                return Form(base=self._base or base_for(stretch.bits))
            case Kind.ONE_STEP:
                return Form(stretch.shift, base=base_for(stretch.bits, stretch.shift))
        return WIRES

    def read_in(self, reader: int, source: int, choice: Choice) -> Form:
        if isinstance(self.plan.steps[reader], Rescale | NotNegative):  # these convert as they go
            return self.made_in(source, choice)
        return self.made_in(reader, choice)

    def needed_in(self, at: int, choice: Choice) -> Form:
        form = Form(wires=at in self.plan.outputs)
        for reader in self._readers[at]:
            form |= self.read_in(reader, at, choice)
        return form

    def _is_arithmetic(self, at: int) -> bool:
        return isinstance(self.plan.steps[at], Free | Multiplying)

    def _grow(self, first: int) -> Stretch:
        waiting, steps, neighbours = [first], {first}, set()
        while waiting:
            at = waiting.pop()
            self.stretch_of[at] = len(self.stretches)
            for other in {*self.plan.steps[at].sources, *self._readers[at]} - steps:
                if self._is_arithmetic(other):
                    steps.add(other)
                    waiting.append(other)
                else:
                    neighbours.add(other)
        bits, widest = max((self._bits_read(at, Free | Multiplying), at) for at in steps)
        if self._base:
            try:
                self._base.require(bits)
            except ValueError as error:
                raise ValueError(f"At {self.plan.steps[widest].where}: {error}") from None
        readers = [self.plan.steps[reader] for at in steps for reader in self._readers[at]]
        shift = min((step.shift for step in readers if isinstance(step, Rescale) and step.shift), default=0)
        multiplies = any(isinstance(self.plan.steps[at], Multiplying) for at in steps)
        return Stretch(tuple(sorted(steps)), tuple(sorted(neighbours)), bits, 0 if multiplies else shift)

    def _bits_read(self, at: int, apart_from: UnionType) -> int:
        """How many of a value's bits its readers take, other than those of some kinds."""
        steps = self.plan.steps
        readers = [steps[reader] for reader in self._readers[at] if not isinstance(steps[reader], apart_from)]
        widths = [decomposed_bits(step) if isinstance(step, Rescale) else steps[at].bits for step in readers]
        return max([steps[at].bits if at in self.plan.outputs else 1, *widths])
