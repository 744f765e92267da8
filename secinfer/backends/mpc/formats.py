"""Chooses how each value of a plan is shared, and modulo which power of two.

Each party keeps one tensor for a shared x. P3 takes part in Quad alone.

    form     P0   P1       P2       P3
    MASKED   l    x + l    x + l    l
    FACTOR   d    x + d    x - d    2x + d
    SUM      e    u        v        3u + v - 3e     where u + v = 2 (x + e)

FACTOR shares are the line d + tx at t = 0, 1, -1 and 2, with P2's negated. So if each party applies a
bilinear map to its own two FACTOR shares, they hold a parabola whose leading coefficient is the product. That
is a SUM: three points give the product, and the fourth checks them. P0's share never depends on a secret.
"""

from enum import IntEnum, auto
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from secinfer.errors import PrecisionError
from secinfer.ops.ring import ring_for
from secinfer.plan.program import (
    Add,
    Argmax,
    Gather,
    Linear,
    Lookup,
    MatrixProduct,
    Max,
    NotNegative,
    Plan,
    Product,
    Rescale,
    Step,
)

Spec: TypeAlias = tuple[tuple[int, ...], torch.dtype]

P0, P1, P2, P3 = range(4)
KNOWERS = (P1, P2)
_ONE = (0, 1, 1, 2)  # each party's FACTOR share of 1


class Form(IntEnum):
    """Every form is linear, so sums, moves and maps by public weights are local."""

    MASKED = auto()  # ready for Boolean circuits
    FACTOR = auto()  # ready to be multiplied
    SUM = auto()  # as a product comes out


class Format(NamedTuple):
    """The shares are right modulo 2^bits. Messages carry no more bits than that."""

    form: Form
    bits: int

    @property
    def product_bits(self) -> int:
        return self.bits + 1  # a product holds twice its value

    @property
    def ring(self) -> torch.dtype:
        return ring_for(self.product_bits)


def conversion(given: Form, wanted: Form, party: int) -> int:
    """What turns the party's share into the same form, or into a SUM. P3 cannot make a MASKED one a SUM."""
    return _ONE[party] if (given, wanted) == (Form.FACTOR, Form.SUM) else 1


def public_share(x: Tensor, form: Form, party: int) -> Tensor:
    """The party's share of a value that all know."""
    return (
        x * {Form.MASKED: int(party in KNOWERS), Form.FACTOR: _ONE[party], Form.SUM: _ONE[party] ** 2}[form]
    )


def choose_formats(plan: Plan, *, public_weights: bool, masked_summands: bool) -> list[Format]:
    """`masked_summands` says whether every party can turn a MASKED share into a SUM."""
    steps = plan.steps
    bits = [step.bits if at in plan.outputs else 1 for at, step in enumerate(steps)]
    for at, step in reversed(list(enumerate(steps))):
        for source in step.sources:
            bits[source] = max(bits[source], _bits_read(step, steps[source], bits[at]))
            if bits[source] >= 64:
                raise PrecisionError(
                    f"The step at {step.where} needs more than a share's 63 bits. Pass a larger tolerance."
                )

    factors = {source for step in steps if _multiplies(step, public_weights) for source in step.sources}
    while True:
        for at, step in reversed(list(enumerate(steps))):
            if at in factors and is_local(step):
                factors.update(step.sources)
        forms = _choose_forms(plan, factors, public_weights)
        summed = {
            at for step, form in zip(steps, forms, strict=True) if form is Form.SUM for at in step.sources
        }
        masked = {at for at in summed if forms[at] is Form.MASKED}
        if masked_summands or not masked:
            return [Format(form, width) for form, width in zip(forms, bits, strict=True)]
        factors |= masked


def is_local(step: Step) -> bool:
    """Whether the step needs no message."""
    return isinstance(step, Linear | Add | Gather | Product | MatrixProduct)


def _multiplies(step: Step, public_weights: bool) -> bool:
    """Whether the step is a bilinear map of two secrets."""
    return isinstance(step, Product | MatrixProduct) or (isinstance(step, Linear) and not public_weights)


def _choose_forms(plan: Plan, factors: set[int], public_weights: bool) -> list[Form]:
    """`factors` are the values that must be FACTOR."""
    forms: list[Form] = []
    for at, step in enumerate(plan.steps):
        if _multiplies(step, public_weights):
            form = Form.SUM
        elif is_local(step):
            terms = {forms[source] for source in step.sources}
            if step.weight_shapes() and not public_weights:
                terms.add(Form.FACTOR)
            form = terms.pop() if len(terms) == 1 else Form.SUM
        else:
            form = Form.FACTOR if at in factors else Form.MASKED
        if at in factors and form is not Form.FACTOR:
            raise ValueError(f"The plan multiplies the product at {step.where} without rescaling it.")
        forms.append(form)
    return forms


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
    if isinstance(step, NotNegative | Lookup):
        return source.bits
    return wanted
