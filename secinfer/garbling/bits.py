"""Secret integers in Boolean form: a wire for each bit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import and_, xor
from typing import Any, Self, TypeAlias

from secinfer.backends.garbled import boolean, gadgets
from secinfer.backends.garbled.forms import Number
from secinfer.backends.garbled.program import Program, Tracer, Wire
from secinfer.circuits import arithmetic, compare
from secinfer.circuits.arithmetic import Integer
from secinfer.circuits.divide import divide
from secinfer.circuits.wire import all_set
from secinfer.garbling.integers import INT64, Secret, bounds_of, number_for, public
from secinfer.quant.proof import Interval

Traced: TypeAlias = Integer[Wire]
Operation: TypeAlias = Callable[..., Traced | tuple[Traced, Wire]]
"""From the result's width, any public options and the operands, to the result and perhaps a wire to check."""

_BIT = Interval(0, 1)


class Bits(Secret):
    """A secret integer tensor, with a wire for each bit.

    It has the arithmetic of `Residues`, and `&`, `|`, `^`, `~`, comparisons, `//` and `%`, each as in Python.
    """

    def __and__(self, other: Self | int) -> Self:
        return self._bitwise(and_, other)

    def __or__(self, other: Self | int) -> Self:
        return self._bitwise(_either, other)

    def __xor__(self, other: Self | int) -> Self:
        return self._bitwise(xor, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lt__(self, other: Self | int) -> Self:
        return self._apply(_less, _BIT, self._paired(other), False)

    def __ge__(self, other: Self | int) -> Self:
        return self._apply(_less, _BIT, self._paired(other), True)

    def __gt__(self, other: Self | int) -> Self:
        return self._apply(_less, _BIT, self._paired(other)[::-1], False)

    def __le__(self, other: Self | int) -> Self:
        return self._apply(_less, _BIT, self._paired(other)[::-1], True)

    def __eq__(self, other: Any) -> Any:
        return self._apply(_equal, _BIT, self._paired(other), False)

    def __ne__(self, other: Any) -> Any:
        return self._apply(_equal, _BIT, self._paired(other), True)

    def __invert__(self) -> Self:
        return self ^ -1

    def __floordiv__(self, other: Self | int) -> Self:
        """A secret divisor of zero makes the circuit raise RangeError."""
        return self._divided(*self._paired(other), part=0)

    def __mod__(self, other: Self | int) -> Self:
        return self._divided(*self._paired(other), part=1)

    def __rfloordiv__(self, other: int) -> Self:
        return self._divided(public(other), self, part=0)

    def __rmod__(self, other: int) -> Self:
        return self._divided(public(other), self, part=1)

    def _linear(self, bounds: Interval, factor: int, other: Self | int, other_factor: int) -> Self:
        return self._apply(_weighted_sum, bounds, [self, other], factor, other_factor)

    def _product(self, bounds: Interval, other: Self) -> Self:
        return self._apply(_product, bounds, [self, other])

    def _power(self, bounds: Interval, exponent: int) -> Self:
        return self._apply(_power, bounds, [self], exponent)

    def _selected(self, bounds: Interval, choice: Secret, if_clear: Self | int) -> Self:
        return self._apply(_select, bounds, [choice, self, if_clear])

    def _fitted(self, bounds: Interval, *others: Self | int) -> Interval:
        if self.draft.wrap:
            numbers = [x.value.number for x in (self, *others) if isinstance(x, Secret)]
            bits = max(number.bits for number in numbers)
            if wide := [c for c in others if isinstance(c, int) and not -(1 << bits - 1) <= c < 1 << bits]:
                raise ValueError(
                    f"This result wraps at {bits} bit(s), which cannot hold the constant {wide[0]}."
                )
            bounds = Interval.of_width(bits, any(number.signed for number in numbers))
        if bounds.low < INT64.low or bounds.high > INT64.high:
            raise ValueError(
                f"A result of {number_for(bounds).bits} bits or more would not fit an int64. "
                "Use narrower operands, or wrap=True."
            )
        return bounds

    def _bitwise(self, operator: Callable[[Wire, Wire], Wire], other: Self | int) -> Self:
        x, y = self._paired(other)
        bounds = Interval.of_width(*number_for(Interval.around([*x.bounds, *bounds_of(y)])))
        return x._apply(_bitwise, x._fitted(bounds, y), [x, y], operator)

    def _divided(self, x: Self | int, y: Self | int, part: int) -> Self:
        """The quotient, or the remainder."""
        if isinstance(y, int) and y == 0:
            raise ZeroDivisionError("The divisor is zero.")
        low, high = bounds_of(y)
        if part:
            bounds = Interval(min(low + 1, 0), max(high - 1, 0))
        else:
            bounds = self._fitted(Interval.around([*bounds_of(x), *bounds_of(x).times(-(low < 0))]), x, y)
        return self._apply(_divide, bounds, [x, y], part)

    def _apply(
        self, operation: Operation, bounds: Interval, operands: Sequence[Secret | int], *options: Any
    ) -> Self:
        values, number = [x.value for x in operands if isinstance(x, Secret)], number_for(bounds)
        kinds = tuple(x.value.number if isinstance(x, Secret) else x for x in operands)
        program, wires = (
            _trace(operation, number.bits, options, kinds),
            boolean.stacked(self._builder, values),
        )
        value = self._builder.gates(
            program, values[0].size, number, checked=program.wires > number.bits, wires=wires
        )
        shape = next(x.shape for x in operands if isinstance(x, Secret))
        return replace(self, value=value, shape=shape, bounds=bounds)


@gadgets.remembered
def _trace(
    operation: Operation, bits: int, options: tuple[Any, ...], operands: tuple[Number | int, ...]
) -> Program:
    tracer = Tracer()
    loaded = list(gadgets.load_stacked(tracer, (x for x in operands if isinstance(x, Number))))
    zero, secrets = loaded[0].zero, iter(loaded)
    traced = [next(secrets) if isinstance(x, Number) else arithmetic.constant(x, zero) for x in operands]
    outcome = operation(bits, *options, *traced)
    result, *checks = (outcome,) if isinstance(outcome, Integer) else outcome
    tracer.store([*result.resized(bits), *checks])
    return tracer.finish()


def _either(a: Wire, b: Wire) -> Wire:
    return ~(~a & ~b)


def _aligned(x: Traced, y: Traced) -> tuple[list[Wire], list[Wire], bool]:
    signed = x.signed or y.signed
    bits = max(x.length(signed=signed), y.length(signed=signed))
    return x.resized(bits), y.resized(bits), signed


def _weighted_sum(bits: int, x_factor: int, y_factor: int, x: Traced, y: Traced) -> Traced:
    terms = sorted([(x_factor, x), (y_factor, y)], key=lambda term: term[0] < 0)  # or it would negate first
    return arithmetic.weighted_sum(terms, x.zero, bits)


def _product(bits: int, x: Traced, y: Traced) -> Traced:
    return arithmetic.multiply(x, y, bits)


def _power(bits: int, exponent: int, x: Traced) -> Traced:
    return arithmetic.power(x, exponent, bits)


def _select(bits: int, choice: Traced, x: Traced, y: Traced) -> Traced:
    return Integer(compare.select(choice.bits[0], x.resized(bits), y.resized(bits)), signed=False)


def _bitwise(bits: int, operator: Callable[[Wire, Wire], Wire], x: Traced, y: Traced) -> Traced:
    return Integer([*map(operator, x.resized(bits), y.resized(bits))], signed=False)


def _less(bits: int, invert: bool, x: Traced, y: Traced) -> Traced:
    a, b, signed = _aligned(x, y)
    wire = compare.less(a, b, signed=signed)
    return Integer([~wire if invert else wire], signed=False)


def _equal(bits: int, invert: bool, x: Traced, y: Traced) -> Traced:
    wire = compare.equal(*_aligned(x, y)[:2])
    return Integer([~wire if invert else wire], signed=False)


def _divide(bits: int, part: int, x: Traced, y: Traced) -> Traced | tuple[Traced, Wire]:
    nonzero = ~all_set([~bit for bit in y.bits])
    result = divide(x, y)[part]
    return result if nonzero in nonzero.tracer.constants else (result, nonzero)
