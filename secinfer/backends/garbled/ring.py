"""Labels of digits modulo 2^k: their free steps, and their conversions from and to Boolean wires."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from secinfer.backends.garbled import gadgets
from secinfer.backends.garbled.circuit import Builder, Run, Side, Stage, Value, digit_bytes
from secinfer.backends.garbled.forms import Form, Number, number_of
from secinfer.backends.garbled.work import Work
from secinfer.crypto.parameters import LABEL_DIGITS
from secinfer.ops.methods import choose_method
from secinfer.ops.ring import Convolution, combine, gather, ring_for
from secinfer.plan.program import Add, Gather, Linear, Weights


def compose(builder: Builder, x: Value, planes: int) -> Value:
    program = gadgets.compose(x.number, Form(planes, wires=False))
    return replace(x, digits=builder.gates(program, x.size, x.number, wires=x.wires).digits, planes=planes)


def decompose(builder: Builder, x: Value, bits: int) -> Value:
    """The wires of the lowest bits."""
    return builder.gates(gadgets.decompose(bits), x.size, Number(bits, signed=False), digits=x.digits)


def free_step(builder: Builder, step: Linear | Add | Gather, sources: Sequence[Value], planes: int) -> Value:
    ring, nbytes = ring_for(planes), digit_bytes(step.size, planes)

    def load(weights: Weights, device: torch.device) -> Run:
        if isinstance(step, Gather):
            index = step.index.to(device)
            return lambda _, *digits: [gather([x.to(ring) for x in digits], index)]
        if isinstance(step, Linear):
            weight = weights[step.weight].to(device, ring)
            convolve = Convolution(step.geometry, weight, None, planes, weight_bits=step.weight_bits)

        def run(side: Side, *digits: Tensor) -> list[Tensor]:
            if isinstance(step, Linear):
                result = convolve(digits[0])
            else:
                result = combine([x.to(ring) for x in digits], step.coefficients, None)
                result = result.clone() if any(result is x for x in digits) else result
            if step.bias:
                side.add_bias(result, step.bias)
            return [result]

        return run

    work, loaded_bytes = {Work.MOVED_BYTE: nbytes * passes(step)}, 0
    if isinstance(step, Linear):
        method = choose_method(step.geometry, ring.itemsize, planes)
        work[Work.PRODUCT_32 if ring == torch.int32 else Work.PRODUCT_64] = round(LABEL_DIGITS * method.work)
        loaded_bytes = method.weight_bytes
    (digits,) = builder.add(Stage(load, [nbytes], work, loaded_bytes), *(x.digits for x in sources))
    return Value(step.size, number_of(step), digits=digits, planes=planes)


def passes(step: Linear | Add | Gather) -> int:
    """How many times a free step goes over as many labels as it gives."""
    return len(step.index) if isinstance(step, Gather) else len(step.sources) + bool(step.bias)
