"""What each element of a nonlinear layer goes through. Equal layers share one traced program."""

from functools import cache
from typing import NamedTuple

from secinfer.backends.garbled.forms import Form
from secinfer.backends.garbled.program import Program, Tracer, Wire
from secinfer.circuits.compare import larger
from secinfer.circuits.wire import all_set
from secinfer.ops.garbling import Gate

WIRES = Form(planes=0, wires=True)


class Number(NamedTuple):
    bits: int
    signed: bool


@cache
def compose(number: Number, form: Form) -> Program:
    tracer = Tracer()
    return _give(tracer, tracer.load(number.bits), number.signed, form).finish()


@cache
def decompose(bits: int) -> Program:
    tracer = Tracer()
    tracer.store(tracer.decompose(bits))
    return tracer.finish()


@cache
def rescale(source: Number | None, width: int, shift: int, kept: int, rectify: bool, form: Form) -> Program:
    """From `source`'s wires, or from digits if it is None.

    If the result can leave its range, one more wire at the end says that it has not.
    """
    tracer = Tracer()
    if source:
        bits = tracer.load(source.bits)
        extension = bits[-1] if source.signed else bits[0] ^ bits[0]
        bits = (bits + [extension] * width)[:width]
    else:
        bits = tracer.decompose(width, shift)
    y, high = bits[:kept], bits[kept:]
    positive = ~y[-1]
    _give(tracer, [bit & positive for bit in y[:-1]] if rectify else y, not rectify, form)
    if high:
        tracer.store([all_set([bit ^ positive for bit in high])])
    return tracer.finish()


@cache
def largest(number: Number, ways: int, form: Form, attach: int, keep: int) -> Program:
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
    if keep:
        return _give(tracer, [~bit for bit in best[:keep]], False, form).finish()
    return _give(tracer, best, number.signed, form).finish()


@cache
def conjunction(ways: int) -> Program:
    tracer = Tracer()
    tracer.store([all_set([wire for way in range(ways) for wire in tracer.load(1, way)])])
    return tracer.finish()


@cache
def fingerprint() -> Program:
    """The hash of a label, by which the result's owner knows it."""
    tracer = Tracer()
    tracer.store([tracer.make(Gate.HASH, *tracer.load(1))])
    return tracer.finish()


def _give(tracer: Tracer, bits: list[Wire], signed: bool, form: Form) -> Tracer:
    if form.wires:
        tracer.store(bits)
    if form.planes:
        tracer.compose(bits, signed, form.planes)
    return tracer
