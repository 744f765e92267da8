"""Secret integers in residue form, Dash's gadgets on them, and ABLE's conversions from and to bits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch

from secinfer.backends.garbled import crt, gadgets
from secinfer.backends.garbled.circuit import Index, Slot
from secinfer.backends.garbled.forms import BIT, Number
from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.backends.garbled.residues.program import ResidueProgram, Tracer
from secinfer.backends.garbled.residues.radix import MixedRadix
from secinfer.backends.garbled.residues.steps import Gives, Held
from secinfer.circuits.arithmetic import Integer, constant, subtract
from secinfer.circuits.wire import all_set
from secinfer.garbling.bits import Bits
from secinfer.garbling.integers import INT64, Secret, number_for, public
from secinfer.plan.program import Add
from secinfer.quant.proof import Interval, sum_bounds


class Residues(Secret):
    """A secret integer tensor, held as its remainders modulo a few primes.

    Sums and public factors are free. A result keeps its operands' base, which must hold its range.
    """

    @property
    def base(self) -> tuple[int, ...]:
        """The primes."""
        return self.value.base.primes

    def not_negative(self, accuracy: float = 1.0) -> Bits:
        """Dash's sign gadget. With a lower accuracy, it is wrong for up to the rest of the base's range."""
        program = steps.sign(self._around_zero(), accuracy)
        value = self._builder.gates(program, self.value.size, BIT, residues=self.value.residues)
        return Bits(self.draft, value, self.shape, Interval(0, 1))

    def relu(self, accuracy: float = 1.0) -> Self:
        """Dash's ReLU, whose sign is `not_negative(accuracy)`."""
        bounds = Interval(0, self.bounds.high) if accuracy == 1 else self.bounds
        return self._run(steps.relu(self._around_zero(), accuracy), bounds, self.value.residues)

    def sign(self, accuracy: float = 1.0) -> Self:
        """Dash's sign activation: -1 below zero, and 1 from zero up."""
        program = steps.sign_activation(self._around_zero(), accuracy)
        return self._run(program, self._fitted(Interval(-1, 1)), self.value.residues)

    def halve(self) -> Self:
        """Dash's scaling gadget, which rounds up. It needs 2 in the base."""
        bounds = Interval(*(-(-end // 2) for end in self.bounds))
        return self._run(steps.halve(self._around_zero()), bounds, self.value.residues)

    def scaled(self, shift: int) -> Self:
        """Over 2^shift, rounded half up as in a plan, by that many of Dash's scaling gadgets."""
        if not 0 <= public(shift) < _room(self.value.base):
            raise ValueError(f"shift must be from 0 to {_room(self.value.base) - 1}, not {shift}.")
        half = 1 << shift >> 1
        self.value.base.require(Interval(self.bounds.low - half, self.bounds.high).width(signed=True))
        bounds = Interval(*(end + half >> shift for end in self.bounds))
        return self._run(steps.scale(self._around_zero(), shift), bounds, self.value.residues)

    def maximum(self, other: Self) -> Self:
        """The larger of two. The base must hold their difference too."""
        x, y = self._paired(other)
        if isinstance(y, int):
            x.value.base.require(sum_bounds([x.bounds, Interval.around([-y])]).width(signed=True))
            return (x - y).relu() + y
        bounds, size = x._fitted(Interval.around([*x.bounds, *y.bounds]), y), x.value.size
        program = steps.largest(Held(*number_for(bounds), x.value.base), 2, Gives(x.value.base))
        nbytes, slots = 2 * size * x.value.base.digits, (x.value.residues, y.value.residues)
        both = self._builder.move(lambda *residues: torch.cat(residues, dim=1), nbytes, *slots)
        index = Index(2, lambda _: torch.arange(2 * size, dtype=torch.int32).view(2, size))
        return x._run(program, bounds, both, index)

    def _linear(self, bounds: Interval, factor: int, other: Self | int, other_factor: int) -> Self:
        terms, bias = [(factor, self.value)], None
        if isinstance(other, Secret):
            terms.append((other_factor, other.value))
        elif other:
            bias = self.draft.keep(torch.tensor([public(other * other_factor)]))
        factors, values = zip(*terms, strict=True)
        step = Add((0,) * len(terms), self.value.size, *number_for(bounds), "", factors, bias, 1)
        return replace(self, value=crt.free_step(self._builder, step, values, self.value.base), bounds=bounds)

    def _product(self, bounds: Interval, other: Self) -> Self:
        return self._run(steps.product(self.value.base), bounds, self._above(other))

    def _power(self, bounds: Interval, exponent: int) -> Self:
        return self._run(steps.power(self.value.base, exponent), bounds, self.value.residues)

    def _selected(self, bounds: Interval, choice: Secret, if_clear: Self | int) -> Self:
        if isinstance(if_clear, int):
            if_clear = self * 0 + if_clear
        program, both = steps.select(self.value.base), self._above(if_clear)
        value = self._builder.gates(
            program, self.value.size, number_for(bounds), wires=choice.value.wires, residues=both
        )
        return replace(self, value=value, bounds=bounds)

    def _fitted(self, bounds: Interval, *others: Self | int) -> Interval:
        base = self.value.base
        if odd := [x.base for x in others if isinstance(x, Residues) and x.base != self.base]:
            raise ValueError(f"The operands' bases differ: {list(self.base)} and {list(odd[0])}.")
        if self.draft.wrap and number_for(bounds).bits > _room(base):
            low = -(base.product // 2) if bounds.low < 0 else 0
            return Interval(low, low + base.product - 1)
        base.require(number_for(bounds).bits)
        return bounds

    def _around_zero(self) -> Base:
        """For the gadgets that take the upper half of the base's range for negative."""
        if self.bounds.high > (self.value.base.product - 1) // 2:
            self.value.base.require(self.bounds.width(signed=True))
        return self.value.base

    def _above(self, other: Self) -> Slot:
        return crt.stacked(self._builder, self.value, other.value, self.value.base)

    def _run(
        self, program: ResidueProgram, bounds: Interval, residues: Slot | None, index: Index | None = None
    ) -> Self:
        value = self._builder.gates(program, self.value.size, number_for(bounds), index, residues=residues)
        return replace(self, value=value, bounds=bounds)


def to_residues(x: Bits, bits: int | None = None, *, base: Sequence[int] | None = None) -> Residues:
    """Bit composition, into your own primes or else ABLE's for that many bits: by default, those of `x`."""
    if not isinstance(x, Bits):
        raise TypeError(f"to_residues takes Bits, not {x!r}.")
    if base is not None and bits is not None:
        raise ValueError("Give bits or a base, not both.")
    width = x.value.number.bits if bits is None else public(bits)
    primes = base_for(width) if base is None else Base(base)
    primes.require(x.value.number.bits)
    return Residues(x.draft, replace(crt.compose(x._builder, x.value, primes), wires=None), x.shape, x.bounds)


def to_bits(x: Residues, bits: int | None = None, *, signed: bool = True) -> Bits:
    """Bit decomposition, into as many bits as the proven range needs.

    Given `bits`, it gives a number of that many, and the circuit raises RangeError for a value that does not
    fit. That serves where the proof is loose. A value that has wrapped is the one nearest zero, or the least
    that is not negative if it could never be negative.
    """
    if not isinstance(x, Residues):
        raise TypeError(f"to_bits takes Residues, not {x!r}.")
    base = x.value.base
    if bits is not None and public(bits) < 1 + signed:
        raise ValueError(f"bits must be at least {1 + signed}, not {bits}.")
    bounds = x.bounds if bits is None else Interval.of_width(min(bits, 128), signed)
    if bounds.low < INT64.low or bounds.high > INT64.high:
        raise ValueError(f"{number_for(bounds).bits} bits would not fit an int64. Give to_bits fewer.")
    number = number_for(bounds)
    if bits is None and number.bits <= _room(base):
        value = crt.decompose(x._builder, replace(x.value, number=number))
    else:
        program = _narrowed(base, -x.bounds.low, number)
        value = x._builder.gates(program, x.value.size, number, checked=True, residues=x.value.residues)
    return Bits(x.draft, value, x.shape, bounds)


def _room(base: Base) -> int:
    """The most bits that it holds."""
    return base.product.bit_length() - 1


@gadgets.remembered
def _narrowed(base: Base, offset: int, number: Number) -> ResidueProgram:
    """The least integer from -offset up that has these residues, and a wire that says it fits the number."""
    tracer, width = Tracer(), max(number.bits, base.product.bit_length()) + 1
    zero = tracer.constant(0)
    moved = Integer(MixedRadix.of(tracer.load(base), offset).bits(base.product.bit_length()), signed=False)
    wires = subtract(moved, constant(offset, zero), width).resized(width)
    low, high = wires[: number.bits], wires[number.bits :]
    sign = low[-1] if number.signed else zero
    tracer.store_wires([*low, all_set([~bit ^ sign for bit in high])])
    return tracer.finish()
