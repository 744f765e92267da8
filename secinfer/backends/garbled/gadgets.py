"""What each element of a layer goes through. Equal layers share one traced program."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from secinfer.backends.garbled.forms import Form, Number
from secinfer.backends.garbled.program import Program, Tracer, Wire
from secinfer.circuits import arithmetic
from secinfer.circuits.arithmetic import Integer
from secinfer.circuits.compare import larger
from secinfer.circuits.lookup import lookup as look_up
from secinfer.circuits.wire import all_set
from secinfer.ops.garbling import Gate

remembered = lru_cache(maxsize=1024)


class Gadget(NamedTuple):
    program: Program
    number: Number  # of its result


def load(tracer: Tracer, number: Number, index_row: int = -1, first: int = 0) -> Integer[Wire]:
    return Integer(tracer.load(number.bits, index_row, first), number.signed)


def load_stacked(tracer: Tracer, numbers: Iterable[Number]) -> Iterator[Integer[Wire]]:
    """Each is loaded only when it is asked for, which saves registers."""
    first = 0
    for number in numbers:
        yield load(tracer, number, first=first)
        first += number.bits


@remembered
def compose(number: Number, form: Form) -> Program:
    tracer = Tracer()
    return _give(tracer, load(tracer, number), form).finish()


@remembered
def decompose(bits: int) -> Program:
    tracer = Tracer()
    return _stored(tracer, tracer.decompose(bits))


@remembered
def rescale(source: Number | None, width: int, shift: int, kept: int, rectify: bool, form: Form) -> Program:
    """From `source`'s wires, or from digits if it is None.

    If the result can leave its range, one more wire at the end says that it has not.
    """
    tracer = Tracer()
    if source:
        x = load(tracer, source)
        half, *bits = [x.zero, *x.resized(width)][shift:]
        bits = arithmetic.ripple(bits, [x.zero] * len(bits), carry=half)
    else:
        bits = tracer.decompose(width, shift)
    y, high = bits[:kept], bits[kept:]
    positive = ~y[-1]
    _give(tracer, Integer([bit & positive for bit in y[:-1]] if rectify else y, not rectify), form)
    if high:
        tracer.store([all_set([bit ^ positive for bit in high])])
    return tracer.finish()


@remembered
def not_negative(bits: int, *, from_digits: bool) -> Program:
    tracer = Tracer()
    return _stored(tracer, [~(tracer.decompose(bits) if from_digits else tracer.load(bits))[-1]])


@remembered
def largest(number: Number, ways: int, attach: int, keep: int) -> Gadget:
    """The largest of the candidates that the index's first `ways` rows name.

    For an argmax, `attach` bits of the index's later rows go below each candidate, complemented so that
    the smallest wins a tie. If `keep` is not zero, the result is that many such bits of the winner.
    """
    tracer = Tracer()

    def candidate(way: int) -> list[Wire]:
        return [~bit for bit in tracer.public(attach, ways + way)] + tracer.load(number.bits, way)

    best = candidate(0)
    for way in range(1, ways):
        best = larger(best, candidate(way), signed=number.signed)
    return _gadget(
        tracer, Integer([~bit for bit in best[:keep]], False) if keep else Integer(best, number.signed)
    )


@remembered
def total(number: Number, ways: int, result: Number, last: bool) -> Gadget:
    """One level of a sum that ends as the number `result`."""
    tracer = Tracer()
    x = arithmetic.total((load(tracer, number, way) for way in range(ways)), result.bits)
    return _gadget(tracer, Integer(x.resized(result.bits), result.signed) if last else x)


@remembered
def weighted_sum(terms: tuple[tuple[int, Number], ...], bits: int) -> Program:
    tracer = Tracer()
    factors, numbers = zip(*terms, strict=True)
    zero = load(tracer, numbers[0]).zero
    x = arithmetic.weighted_sum(zip(factors, load_stacked(tracer, numbers), strict=True), zero, bits)
    return _stored(tracer, x.resized(bits))


@remembered
def multiples(number: Number, factors: tuple[int, ...], most_bits: int) -> Gadget:
    tracer, bits = Tracer(), min(most_bits, number.bits + max(factors).bit_length())
    x = load(tracer, number)
    for at, factor in enumerate(factors):
        tracer.store(arithmetic.multiply_by(x, factor, bits).resized(bits), at, len(factors))
    return Gadget(tracer.finish(), Number(bits, signed=True))


@remembered
def product(first: Number, second: Number, bits: int) -> Program:
    tracer = Tracer()
    x, y = load_stacked(tracer, [first, second])
    return _stored(tracer, arithmetic.multiply(x, y, bits).resized(bits))


@remembered
def inner_product(first: Number, second: Number, ways: int, most_bits: int) -> Gadget:
    """The index's first `ways` rows name the first factors, and the rest the second."""
    tracer = Tracer()
    pairs = ((load(tracer, first, way), load(tracer, second, ways + way)) for way in range(ways))
    return _gadget(tracer, arithmetic.total((arithmetic.multiply(*p, most_bits) for p in pairs), most_bits))


@remembered
def lookup(number: Number, table: bytes, bits: int) -> Program:
    """`table` is int64 [functions, 2^bits of the number], which starts at its lowest value."""
    tracer, entries = Tracer(), np.frombuffer(table, np.int64).reshape(-1, 1 << number.bits)
    *index, top = tracer.load(number.bits)
    rows = (entries >> np.arange(bits)[:, None, None] & 1).astype(bool).reshape(-1, entries.shape[1])
    return _stored(tracer, look_up([*index, ~top if number.signed else top], rows))


@remembered
def conjunction(ways: int) -> Program:
    tracer = Tracer()
    return _stored(tracer, [all_set([wire for way in range(ways) for wire in tracer.load(1, way)])])


@remembered
def zeroed_unless(bits: int) -> Program:
    """The source's wires are a number's, and then the condition's."""
    tracer = Tracer()
    *wires, condition = tracer.load(bits + 1)
    return _stored(tracer, [wire & condition for wire in wires])


@remembered
def fingerprint() -> Program:
    """The hash of a label, by which the result's owner knows it."""
    tracer = Tracer()
    return _stored(tracer, [tracer.make(Gate.HASH, *tracer.load(1))])


def _stored(tracer: Tracer, wires: Iterable[Wire]) -> Program:
    tracer.store(wires)
    return tracer.finish()


def _gadget(tracer: Tracer, x: Integer[Wire]) -> Gadget:
    return Gadget(_stored(tracer, x.bits), Number(len(x.bits), x.signed))


def _give(tracer: Tracer, x: Integer[Wire], form: Form) -> Tracer:
    if form.wires:
        tracer.store(x.bits)
    if form.planes:
        tracer.compose(x.bits, x.signed, form.planes)
    return tracer
