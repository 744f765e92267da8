"""Chooses how each value of a plan is shared, and modulo which power of two."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import torch

from secinfer.ops.ring import ring_for
from secinfer.plan.program import Add, Argmax, Gather, Input, Linear, Max, Plan, Rescale, Step

Spec: TypeAlias = tuple[tuple[int, ...], torch.dtype]


class Form(Enum):
    """Every form is linear, so sums and moves are local."""

    MASKED = auto()  # some parties hold x + l and others the mask l: ready for Boolean circuits
    FACTOR = auto()  # ready to be multiplied
    SUM = auto()  # as a product comes out; the other two forms become this one for free


@dataclass(frozen=True)
class Format:
    """The shares are right modulo 2^bits. Messages carry no more bits than that."""

    form: Form
    bits: int

    @property
    def product_bits(self) -> int:
        return self.bits + 1  # a product holds twice its value

    @property
    def ring(self) -> torch.dtype:
        return ring_for(self.product_bits)


def choose_formats(plan: Plan) -> list[Format]:
    steps = plan.steps
    bits = [step.bits if at in plan.outputs else 1 for at, step in enumerate(steps)]
    multiplied = [False] * len(steps)
    for at, step in reversed(list(enumerate(steps))):
        for source in step.sources:
            bits[source] = max(bits[source], _bits_read(step, steps[source], bits[at]))
            multiplied[source] |= isinstance(step, Linear) or (
                isinstance(step, Add | Gather) and multiplied[at]
            )

    formats: list[Format] = []
    for at, step in enumerate(steps):
        if isinstance(step, Input):
            form = Form.FACTOR
        elif isinstance(step, Linear):
            form = Form.SUM
        elif isinstance(step, Add | Gather):
            forms = {formats[source].form for source in step.sources}
            if isinstance(step, Add) and step.bias:
                forms.add(Form.FACTOR)
            form = forms.pop() if len(forms) == 1 else Form.SUM
        else:
            form = Form.FACTOR if multiplied[at] else Form.MASKED
        if multiplied[at] and form is not Form.FACTOR:
            raise ValueError(f"The plan multiplies the product at {step.where} without rescaling it.")
        formats.append(Format(form, bits[at]))
    return formats


def weight_specs(plan: Plan, formats: list[Format]) -> dict[str, Spec]:
    """The shape and ring of each weight, in the order of the steps."""
    return {
        name: (shape, format.ring)
        for step, format in zip(plan.steps, formats, strict=True)
        for name, shape in step.weight_shapes().items()
    }


def opened_bits(step: Rescale) -> int:
    """Results keep one spare bit, which makes them cheap to compare and to widen."""
    return max(step.width, step.shift + step.bits + 1)


def _bits_read(step: Step, source: Step, wanted: int) -> int:
    if isinstance(step, Rescale):
        return opened_bits(step)
    if isinstance(step, Max | Argmax):
        return source.bits + 1
    return wanted
