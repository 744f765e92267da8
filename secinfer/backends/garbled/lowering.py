"""From a plan, and a kind of label for each of its stretches, to a circuit."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from secinfer.backends.garbled import boolean, crt, gadgets, ring, shift_add
from secinfer.backends.garbled.circuit import Builder, Circuit, Sources, Value
from secinfer.backends.garbled.forms import BIT, Form, number_of
from secinfer.backends.garbled.stretches import Choice, Free, Layout, decomposed_bits
from secinfer.net.meter import END
from secinfer.ops.devices import CPU
from secinfer.plan.program import (
    Add,
    Argmax,
    Gather,
    Input,
    Linear,
    Lookup,
    MatrixProduct,
    Max,
    NotNegative,
    Product,
    Rescale,
)


def lower(layout: Layout, choice: Choice, device: torch.device = CPU) -> Circuit:
    builder, values = Builder(), list[Value]()
    for at, step in enumerate(layout.plan.steps):
        builder.step = at
        values.append(lower_step(builder, layout, choice, at, [values[source] for source in step.sources]))
    builder.step = END
    return boolean.finish(builder, [values[at] for at in layout.plan.outputs], device)


def lower_step(builder: Builder, layout: Layout, choice: Choice, at: int, sources: Sequence[Value]) -> Value:
    """A step's value, in every form that its readers need."""
    step, made, needed = layout.plan.steps[at], layout.made_in(at, choice), layout.needed_in(at, choice)
    match step:
        case Input():
            x = builder.input(step.size, number_of(step))
        case Linear() | Add() | Gather():
            x = free_step(builder, step, sources, made)
        case Product() if made.wires:
            x = boolean.product(builder, step, *sources)
        case Product():
            x = crt.product(builder, step, sources[0], sources[1], made.base)
        case MatrixProduct() if made.wires:
            x = boolean.matrix_product(builder, step, *sources)
        case MatrixProduct():
            x = crt.matrix_product(builder, step, sources[0], sources[1], made.base)
        case Rescale():
            read = layout.read_in(at, step.sources[0], choice)
            x = _rescale(builder, step, sources[0], read, needed, layout.accuracy)
        case NotNegative():
            x = _not_negative(builder, sources[0], layout.read_in(at, step.sources[0], choice))
        case Lookup():
            x = boolean.lookup(builder, step, *sources)
        case Max() | Argmax():
            x = boolean.largest(builder, step, *sources)
        case _:
            raise TypeError(f"{type(step).__name__} cannot be garbled.")
    return convert(builder, x, needed)


def free_step(builder: Builder, step: Free, sources: Sequence[Value], form: Form) -> Value:
    if form.wires:
        return shift_add.free_step(builder, step, sources)
    x = (
        ring.free_step(builder, step, sources, form.planes)
        if form.planes
        else Value(step.size, number_of(step))
    )
    if form.base.primes:
        x = replace(x, residues=crt.free_step(builder, step, sources, form.base).residues, base=form.base)
    return x


def convert(builder: Builder, x: Value, form: Form) -> Value:
    """Add the forms that a value lacks, by way of its bits."""
    lacks_digits, lacks_residues = form.planes > x.planes, not {*form.base.primes} <= {*x.base.primes}
    if x.wires is None and (form.wires or lacks_digits or lacks_residues):
        bits = (
            ring.decompose(builder, x, x.number.bits)
            if x.planes >= x.number.bits
            else crt.decompose(builder, x)
        )
        x = replace(x, wires=bits.wires)
    if lacks_digits:
        x = ring.compose(builder, x, form.planes)
    return crt.compose(builder, x, form.base) if lacks_residues else x


def _rescale(builder: Builder, step: Rescale, x: Value, read: Form, gives: Form, accuracy: float) -> Value:
    if step.random or step.blur:
        raise ValueError(
            "This plan rounds at random, which garbling does not. Compile with backend='garbled'."
        )
    if read.base.primes:
        return crt.rescale(builder, step, x, read, gives, accuracy)
    form = Form(gives.planes, gives.wires or bool(gives.base.primes))
    wires, width = x.number if read.wires else None, decomposed_bits(step)
    program = gadgets.rescale(wires, width, step.shift, step.kept, step.rectify, form)
    return builder.gates(program, x.size, number_of(step), checked=step.checked, **_labels(x, read))


def _not_negative(builder: Builder, x: Value, read: Form) -> Value:
    if read.base.primes:
        return crt.not_negative(builder, x, read)
    program = gadgets.not_negative(x.number.bits, from_digits=not read.wires)
    return builder.gates(program, x.size, BIT, **_labels(x, read))


def _labels(x: Value, form: Form) -> Sources:
    return {"wires": x.wires} if form.wires else {"digits": x.digits}
