"""Chooses the kinds of label that each value of a plan needs, and the narrowest modulus for its digits."""

from dataclasses import dataclass

import torch

from secinfer.ops.ring import ring_for
from secinfer.plan.program import Add, Gather, Linear, Plan, Rescale, Step


@dataclass(frozen=True)
class Form:
    planes: int  # the value has digits modulo 2^planes, or none if this is zero
    wires: bool  # it has a Boolean wire for each of its bits

    @property
    def ring(self) -> torch.dtype:
        return ring_for(self.planes)


def is_linear(step: Step) -> bool:
    """These work on digits, for free. Every other step comes out as Boolean wires."""
    return isinstance(step, Linear | Add | Gather)


def reads_digits(step: Rescale, source: Step) -> bool:
    return step.shift > 0 or is_linear(source)


def decomposed_bits(step: Rescale) -> int:
    return max(step.width, step.shift + step.kept)


def choose_forms(plan: Plan) -> list[Form]:
    steps = plan.steps
    planes, wires = [int(is_linear(step)) for step in steps], [False] * len(steps)

    def need_bits(at: int) -> None:
        if is_linear(steps[at]):
            planes[at] = max(planes[at], steps[at].bits)
        else:
            wires[at] = True

    for output in plan.outputs:
        need_bits(output)
    for at, step in reversed(list(enumerate(steps))):
        for source in step.sources:
            if is_linear(step):
                planes[source] = max(planes[source], planes[at])
            elif isinstance(step, Rescale) and reads_digits(step, steps[source]):
                planes[source] = max(planes[source], decomposed_bits(step))
            else:
                need_bits(source)
    return [Form(*form) for form in zip(planes, wires, strict=True)]
