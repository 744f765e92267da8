"""What each element of a layer on residues goes through. Equal layers share one traced program."""

from typing import NamedTuple

from secinfer.backends.garbled.gadgets import remembered
from secinfer.backends.garbled.residues import gadgets
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.program import Residue, ResidueProgram, Tracer
from secinfer.backends.garbled.residues.radix import MixedRadix, Residues
from secinfer.backends.garbled.residues.value import Value, quotient
from secinfer.circuits.arithmetic import ripple
from secinfer.circuits.wire import all_set


class Held(NamedTuple):
    """A source: its residues in `base`, and its lowest `low` bits as Boolean wires."""

    bits: int
    signed: bool
    base: Base = Base()
    low: int = 0


class Gives(NamedTuple):
    """A result: its residues in `base`, and all its bits as Boolean wires if `wires`."""

    base: Base = Base()
    wires: bool = False


@remembered
def convert(held: Held, gives: Gives) -> ResidueProgram:
    """Bit composition, bit decomposition and change of base."""
    tracer = Tracer()
    return _give(tracer, _load(tracer, held), gives).finish()


@remembered
def rescale(held: Held, width: int, shift: int, kept: int, rectify: bool, gives: Gives) -> ResidueProgram:
    """The plan's `Rescale`. If the result can leave its range, one more wire at the end says that it has not.

    With `held.low` equal to the shift, the power of two is a modulus and the division takes one step.
    """
    tracer, half = Tracer(), 1 << shift >> 1
    held.base.require(width, held.low)
    x = [residue + half for residue in tracer.load(held.base)]
    low = ripple(
        tracer.load_wires(held.low), [tracer.constant(half >> i) for i in range(held.low)], tracer.constant(0)
    )
    if gives.wires or not held.low == shift < width:
        bits = Value(tracer, width, True, x, low).bits
        bits = (bits + bits[-1:] * (shift + kept - width))[shift:]
        y, positive = bits[:kept], ~bits[kept - 1]
        y = [bit & positive for bit in y[:-1]] if rectify else y
        _give(tracer, Value(tracer, len(y), not rectify, low=y), gives)
        if kept < len(bits):
            tracer.store_wires([all_set([bit ^ positive for bit in bits[kept:]])])
        return tracer.finish()
    x, width = quotient(x, low), width - shift
    digits, known = _around_zero(x, width), {residue.modulus: residue for residue in x}
    y = [known.get(p) or digits.residue(p) for p in gives.base.primes]
    tracer.store(gadgets.relu(y, digits.at_least(0)) if rectify else y)
    if kept < width:
        tracer.store_wires([digits.at_least(-(1 << kept - 1)) ^ digits.at_least(1 << kept - 1)])
    return tracer.finish()


@remembered
def not_negative(held: Held, gives: Gives) -> ResidueProgram:
    tracer = Tracer()
    held.base.require(held.bits, held.low)
    low = tracer.load_wires(held.low)
    if held.low >= held.bits:
        positive = ~low[held.bits - 1]
    else:
        positive = _around_zero(quotient(tracer.load(held.base), low), held.bits - held.low).at_least(0)
    return _give(tracer, Value(tracer, 1, False, low=[positive]), gives).finish()


@remembered
def largest(held: Held, ways: int, gives: Gives) -> ResidueProgram:
    """The largest of the candidates that the index's rows name, from their residues alone."""
    tracer = Tracer()
    held.base.require(held.bits + 1)
    best = tracer.load(held.base, 0)
    for way in range(1, ways):
        best = gadgets.larger(best, tracer.load(held.base, way), held.bits)
    return _give(tracer, Value(tracer, held.bits, held.signed, best), gives).finish()


@remembered
def product(base: Base) -> ResidueProgram:
    tracer = Tracer()
    return _stored(
        tracer, [x * y for x, y in zip(tracer.load(base), tracer.load(base, operand=1), strict=True)]
    )


@remembered
def power(base: Base, exponent: int) -> ResidueProgram:
    def raised(x: Residue) -> Residue:
        return x.project(x.modulus, lambda value: pow(value, exponent, x.modulus))

    tracer = Tracer()
    return _stored(tracer, [*map(raised, tracer.load(base))])


@remembered
def select(base: Base) -> ResidueProgram:
    """The first operand where the source's first wire is set, and the second elsewhere."""
    tracer = Tracer()
    (choice,) = tracer.load_wires(1)
    return _stored(tracer, gadgets.select(choice, tracer.load(base), tracer.load(base, operand=1)))


@remembered
def sign(base: Base, accuracy: float = 1.0) -> ResidueProgram:
    """Dash's sign gadget, over the base's whole range: one wire that is set from zero up."""
    tracer = Tracer()
    tracer.store_wires([gadgets.not_negative(tracer.load(base), accuracy)])
    return tracer.finish()


@remembered
def relu(base: Base, accuracy: float = 1.0) -> ResidueProgram:
    tracer = Tracer()
    x = tracer.load(base)
    return _stored(tracer, gadgets.relu(x, gadgets.not_negative(x, accuracy)))


@remembered
def sign_activation(base: Base, accuracy: float = 1.0) -> ResidueProgram:
    tracer = Tracer()
    return _stored(tracer, gadgets.sign_activation(tracer.load(base), accuracy))


@remembered
def halve(base: Base) -> ResidueProgram:
    """Dash's scaling gadget as published, which rounds up."""
    tracer = Tracer()
    return _stored(tracer, gadgets.halve(tracer.load(base)))


@remembered
def scale(base: Base, shift: int) -> ResidueProgram:
    """Dash's scaling gadget `shift` times over, with the plan's rounding."""
    tracer = Tracer()
    return _stored(tracer, gadgets.scale(tracer.load(base), shift))


def _load(tracer: Tracer, held: Held) -> Value:
    held.base.require(held.bits, held.low)
    return Value(tracer, held.bits, held.signed, tracer.load(held.base), tracer.load_wires(held.low))


def _around_zero(x: Residues, bits: int) -> MixedRadix:
    return MixedRadix.around_zero(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def _give(tracer: Tracer, x: Value, gives: Gives) -> Tracer:
    if gives.wires:
        tracer.store_wires(x.bits)
    tracer.store(x.residues(gives.base.primes, from_bits=gives.wires))
    return tracer


def _stored(tracer: Tracer, residues: Residues) -> ResidueProgram:
    tracer.store(residues)
    return tracer.finish()
