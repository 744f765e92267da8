"""Linear steps on Boolean wires, by shifts and adds. Both sides know the weights.

The gates depend on the plan alone. Each input's small multiples are made once. A weight is cut into signed
digits (Booth's recoding), and each digit only says which of those multiples an adder reads.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from secinfer.backends.garbled import boolean, gadgets
from secinfer.backends.garbled.circuit import Builder, Index, Run, Stage, Value, wire_bytes
from secinfer.backends.garbled.forms import Number, number_of
from secinfer.backends.garbled.work import Work
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import require_width
from secinfer.plan.program import Add, Gather, Linear, Weights

_DIGIT_BITS = range(1, 6)


def free_step(builder: Builder, step: Linear | Add | Gather, sources: Sequence[Value]) -> Value:
    """The steps that other labels have for free."""
    if isinstance(step, Linear):
        return _linear(builder, step, sources[0])
    if isinstance(step, Add):
        return _weighted_sum(builder, step, [*zip(step.coefficients, sources, strict=True)], step.bias_size)
    index = Index(len(step.index), lambda _: step.index)
    return boolean.total(builder, boolean.joined(builder, sources), index, step.size, number_of(step))


def fewest_and_gates(step: Linear, source: Number) -> int:
    """A bound that is quicker than the count: at each place, all terms of an output but one meet an adder."""
    adders = step.geometry.multiply_adds - step.size
    return sum(adders * (min(source.bits, step.bits - place) - 1) for place in _places(step, source))


def _places(step: Linear, source: Number) -> range:
    """Where each digit of a weight starts, for the size of digit that needs the fewest adders."""
    g, weight_bits = step.geometry, min(step.weight_bits, step.bits)

    def adder_bits(digit_bits: int) -> int:
        adders = (g.in_size << digit_bits) + g.multiply_adds * -(-weight_bits // digit_bits)
        return adders * (source.bits + digit_bits)

    return range(0, weight_bits, min(_DIGIT_BITS, key=adder_bits))


def _linear(builder: Builder, step: Linear, x: Value) -> Value:
    g, places = step.geometry, _places(step, x.number)
    digit_bits = places.step
    program, number = gadgets.multiples(x.number, _digits(digit_bits), step.bits)
    multiples, terms = builder.gates(program, x.size, number, wires=x.wires), []
    depth = g.multiply_adds // step.size
    for place in places:
        index = Index(depth, partial(_terms, step, place, digit_bits))
        bits = min(step.bits - place, number.bits + (depth - 1).bit_length())
        terms.append((1 << place, boolean.total(builder, multiples, index, step.size, Number(bits, True))))
    return _weighted_sum(builder, step, terms, g.out_channels)


def _digits(digit_bits: int) -> tuple[int, ...]:
    half = 1 << digit_bits - 1
    return tuple(digit for digit in range(-half, half + 1) if digit)


def _terms(step: Linear, place: int, digit_bits: int, weights: Weights) -> Tensor:
    """[depth, size]: where in the multiples each term is, for the weights' digits at that place."""
    g, weight, half = step.geometry, weights[step.weight].long(), 1 << digit_bits - 1
    require_width(weight, step.weight_bits)
    digit = ((weight >> place) + half) % (2 * half) - half + (weight << 1 >> place & 1)
    digit = digit.int().view(g.groups, g.out_channels // g.groups, -1).permute(2, 0, 1)[:, None]
    inputs = _patches(g)[..., None]  # like the digits, [depth, pixels, groups, a group's outputs]
    positions = inputs + (digit + half - (digit > 0).int()) * g.in_size
    return positions.masked_fill_((inputs < 0) | (digit == 0), -1).reshape(len(digit), -1)


def _patches(g: Geometry) -> Tensor:
    """[depth, pixels, groups]: the input that each weight meets, or a negative number in the padding."""

    def along(axis: int, outputs: int, inputs: int, step: int) -> Tensor:
        taps = torch.arange(g.kernel[axis])[:, None] * g.dilation[axis]
        at = taps + torch.arange(outputs) * g.stride[axis] - g.padding[axis]
        return torch.where((at >= 0) & (at < inputs), at * step, -g.in_size).int()

    rows = along(0, g.out_height, g.height, g.width * g.channels)[:, None, None, :, None, None]
    columns = along(1, g.out_width, g.width, g.channels)[:, None, None, :, None]
    channels = torch.arange(g.channels, dtype=torch.int32).view(g.groups, -1).T[:, None, None]
    return (rows + columns + channels).reshape(-1, g.out_height * g.out_width, g.groups)


def _weighted_sum(builder: Builder, step: Linear | Add, terms: list[tuple[int, Value]], period: int) -> Value:
    if step.bias:
        terms = [*terms, (1, _bias(builder, step.bias, period, step.size, step.bits))]
    program = gadgets.weighted_sum(tuple((factor, x.number) for factor, x in terms), step.bits)
    wires = boolean.stacked(builder, [x for _, x in terms])
    return builder.gates(program, step.size, number_of(step), wires=wires)


def _bias(builder: Builder, name: str, period: int, size: int, bits: int) -> Value:
    def load(weights: Weights, device: torch.device) -> Run:
        return lambda side: [side.bias_wires(name, period, bits).repeat(1, size // period, 1)]

    nbytes = wire_bytes(size, bits)
    (wires,) = builder.add(Stage(load, [nbytes], {Work.MOVED_BYTE: nbytes}))
    return Value(size, Number(bits, signed=True), wires=wires)
