"""Residue labels in a circuit: their free steps, products, and conversions from and to Boolean wires.

A value may also have digits modulo a power of two, which then serves as one more modulus.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from secinfer.backends.garbled import gadgets, ring
from secinfer.backends.garbled.boolean import matrix_operands
from secinfer.backends.garbled.circuit import Builder, Index, Run, Side, Slot, Sources, Stage, Value
from secinfer.backends.garbled.forms import BIT, Form, Number, number_of
from secinfer.backends.garbled.residues import gadgets as dash
from secinfer.backends.garbled.residues import labels, steps
from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.backends.garbled.residues.program import ResidueProgram, Tracer
from secinfer.backends.garbled.residues.steps import Gives, Held
from secinfer.backends.garbled.work import Work
from secinfer.plan.program import Add, Gather, Linear, MatrixProduct, Product, Rescale, Weights

LEAST_ACCURACY = 0.9


def compose(builder: Builder, x: Value, base: Base) -> Value:
    program = steps.convert(Held(*x.number, low=x.number.bits), Gives(base))
    return replace(x, residues=builder.gates(program, x.size, x.number, wires=x.wires).residues, base=base)


def decompose(builder: Builder, x: Value) -> Value:
    held, sources = _held(builder, x, Form(x.planes, base=x.base), x.number.bits)
    return builder.gates(steps.convert(held, Gives(wires=True)), x.size, x.number, **sources)


def free_step(builder: Builder, step: Linear | Add | Gather, sources: Sequence[Value], base: Base) -> Value:
    work, loaded_bytes = {Work.RESIDUE_BYTE: step.size * base.digits * ring.passes(step)}, 0

    def load(weights: Weights, device: torch.device) -> Run:
        if isinstance(step, Gather):
            index = step.index.to(device)
            return lambda _, *residues: [labels.gather(residues, index, base)]
        if isinstance(step, Linear):
            convolve = labels.ResidueConvolution(step.geometry, weights[step.weight], base, device)

        def run(side: Side, *residues: Tensor) -> list[Tensor]:
            if isinstance(step, Linear):
                result = convolve(residues[0])
            else:
                result = labels.combine(residues, step.coefficients, base)
            if step.bias:
                side.add_residue_bias(result, step.bias, base)
            return [result]

        return run

    if isinstance(step, Linear):
        work[Work.RESIDUE_PRODUCT] = step.geometry.multiply_adds * base.digits
        loaded_bytes = math.prod(step.geometry.weight_shape) * len(base.primes)
    stage = Stage(load, [step.size * base.digits], work, loaded_bytes)
    (residues,) = builder.add(stage, *(within(builder, x, base) for x in sources))
    return Value(step.size, number_of(step), residues=residues, base=base)


def product(builder: Builder, step: Product, x: Value, y: Value, base: Base) -> Value:
    return builder.gates(steps.product(base), x.size, number_of(step), residues=stacked(builder, x, y, base))


def matrix_product(builder: Builder, step: MatrixProduct, x: Value, y: Value, base: Base) -> Value:
    terms = step.depth * step.size

    def operand(at: int, source: Value) -> Value:
        index = Index(1, lambda _: matrix_operands(step)[at].view(1, terms))
        return _gather(builder, source, index, terms, base)

    both = stacked(builder, operand(0, x), operand(1, y), base)
    products = builder.gates(steps.product(base), terms, number_of(step), residues=both)
    index = Index(step.depth, lambda _: torch.arange(terms, dtype=torch.int32).view(step.depth, -1))
    return _gather(builder, products, index, step.size, base)


def rescale(builder: Builder, step: Rescale, x: Value, read: Form, gives: Form, accuracy: float) -> Value:
    """It gives no digits, but the wires that they are made from.

    Only a model's own ReLUs, which are the checked ones, take a lower accuracy. The range proof relies on the
    exact signs and clamps that the compiler adds.
    """
    held, sources = _held(builder, x, read, step.width)
    wanted, number = Gives(gives.base, gives.wires or gives.planes > 0), number_of(step)
    if accuracy == 1 or not (step.rectify and step.checked):
        program = steps.rescale(held, step.width, step.shift, step.kept, step.rectify, wanted)
        return builder.gates(program, x.size, number, checked=step.checked, **sources)
    base = base_for(step.kept + 1)
    program = steps.rescale(held, step.width, step.shift, step.kept, False, Gives(base))
    x = builder.gates(program, x.size, Number(step.kept, signed=True), checked=True, **sources)
    x = builder.gates(_rough_relu(base, accuracy), x.size, number, residues=x.residues)
    return builder.gates(steps.convert(Held(*number, base), wanted), x.size, number, residues=x.residues)


def not_negative(builder: Builder, x: Value, read: Form) -> Value:
    held, sources = _held(builder, x, read, x.number.bits)
    return builder.gates(steps.not_negative(held, Gives(wires=True)), x.size, BIT, **sources)


def within(builder: Builder, x: Value, base: Base) -> Slot | None:
    """A value's residues in some of its primes."""
    if x.base == base:
        return x.residues
    return builder.move(lambda held: labels.restrict(held, x.base, base), x.size * base.digits, x.residues)


def stacked(builder: Builder, x: Value, y: Value, base: Base) -> Slot:
    slots = [within(builder, operand, base) for operand in (x, y)]
    return builder.move(lambda *both: torch.cat(both), 2 * x.size * base.digits, *slots)


def _gather(builder: Builder, x: Value, index: Index, size: int, base: Base) -> Value:
    def load(weights: Weights, device: torch.device) -> Run:
        positions = index.make(weights).to(device)
        return lambda _, residues: [labels.gather([residues], positions, base)]

    nbytes = size * base.digits
    stage = Stage(load, [nbytes], {Work.RESIDUE_BYTE: index.rows * nbytes}, 4 * index.rows * size)
    return Value(size, x.number, residues=builder.add(stage, within(builder, x, base))[0], base=base)


def _held(builder: Builder, x: Value, form: Form, bits: int) -> tuple[Held, Sources]:
    """How a residue program reads a value: by its residues, and the bits of any digits that it has."""
    sources = Sources(residues=within(builder, x, form.base))
    if low := min(form.planes, bits):
        sources["wires"] = ring.decompose(builder, x, low).wires
    return Held(bits, x.number.signed, form.base, low), sources


@gadgets.remembered
def _rough_relu(base: Base, accuracy: float) -> ResidueProgram:
    """Dash's ReLU, with the sign's errors moved above zero, for values in the middle half of the base.

    It may zero values up to twice the margin. It never passes a negative one, which no proof would cover.
    """
    tracer, margin = Tracer(), math.ceil((1 - accuracy) * base.product / 2)
    x = tracer.load(base)
    tracer.store(dash.relu(x, dash.not_negative([residue - margin for residue in x], accuracy)))
    return tracer.finish()
