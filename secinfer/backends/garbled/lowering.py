"""From a plan, and a kind of label for each of its stretches, to a circuit."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from secinfer.backends.garbled import boolean, gadgets, ring, shift_add
from secinfer.backends.garbled.circuit import Builder, Circuit, Value
from secinfer.backends.garbled.forms import BIT, Form, number_of
from secinfer.backends.garbled.stretches import Choice, Free, Layout, decomposed_bits
from secinfer.ops.devices import CPU
from secinfer.plan.program import Argmax, Input, Lookup, MatrixProduct, Max, NotNegative, Product, Rescale


def lower(layout: Layout, choice: Choice, device: torch.device = CPU) -> Circuit:
    builder, values = Builder(), list[Value]()
    for at, step in enumerate(layout.plan.steps):
        values.append(lower_step(builder, layout, choice, at, [values[source] for source in step.sources]))
    return boolean.finish(builder, [values[at] for at in layout.plan.outputs], device)


def lower_step(builder: Builder, layout: Layout, choice: Choice, at: int, sources: Sequence[Value]) -> Value:
    """A step's value, in every form that its readers need."""
    step, made, needed = layout.plan.steps[at], layout.made_in(at, choice), layout.needed_in(at, choice)
    if isinstance(step, Rescale | NotNegative):
        read = layout.read_in(at, step.sources[0], choice)
        return convert(builder, _from_any_form(builder, step, sources[0], read, needed), needed)
    match step:
        case Input():
            x = builder.input(step.size, number_of(step))
        case _ if isinstance(step, Free) and made.planes:
            x = ring.free_step(builder, step, sources, made.planes)
        case _ if isinstance(step, Free):
            x = shift_add.free_step(builder, step, sources)
        case Product():
            x = boolean.product(builder, step, *sources)
        case MatrixProduct():
            x = boolean.matrix_product(builder, step, *sources)
        case Lookup():
            x = boolean.lookup(builder, step, *sources)
        case Max() | Argmax():
            x = boolean.largest(builder, step, *sources)
        case _:
            raise TypeError(f"{type(step).__name__} cannot be garbled.")
    return convert(builder, x, needed)


def convert(builder: Builder, x: Value, form: Form) -> Value:
    """Add the forms that a value lacks, by way of its bits."""
    lacks_digits = form.planes > x.planes
    if x.wires is None and (form.wires or lacks_digits):
        x = replace(x, wires=ring.decompose(builder, x, x.number.bits).wires)
    return ring.compose(builder, x, form.planes) if lacks_digits else x


def _from_any_form(builder: Builder, step: Rescale | NotNegative, x: Value, read: Form, gives: Form) -> Value:
    source = {"wires": x.wires} if read.wires else {"digits": x.digits}
    if isinstance(step, NotNegative):
        program = gadgets.not_negative(x.number.bits, from_digits=not read.wires)
        return builder.gates(program, x.size, BIT, **source)
    wires, width = x.number if read.wires else None, decomposed_bits(step)
    program = gadgets.rescale(wires, width, step.shift, step.kept, step.rectify, gives)
    return builder.gates(program, x.size, number_of(step), checked=step.checked, **source)
