"""The steps that work on Boolean wires in every realization, and folds over many elements."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from secinfer.backends.garbled import gadgets
from secinfer.backends.garbled.circuit import Builder, Circuit, Index, Slot, Value, wire_bytes
from secinfer.backends.garbled.forms import BIT, Number, number_of
from secinfer.backends.garbled.gadgets import Gadget
from secinfer.ops.devices import CPU
from secinfer.plan.program import Argmax, Lookup, MatrixProduct, Max, Product, Weights

_MOST_WAYS = 16  # that one element folds; more go through a tree of layers
_MOST_PRODUCTS = 4  # that one element sums, since each is a long program


def stacked(builder: Builder, values: Sequence[Value]) -> Slot | None:
    """The wires of values of one size, as those of a single source."""
    if len(values) == 1:
        return values[0].wires
    nbytes = sum(wire_bytes(x.size, x.number.bits) for x in values)
    return builder.move(lambda *wires: torch.cat(wires), nbytes, *(x.wires for x in values))


def joined(builder: Builder, values: Sequence[Value]) -> Value:
    """The values end to end, each extended to a number that holds any of them."""
    if len(values) == 1:
        return values[0]
    numbers, size = [x.number for x in values], sum(x.size for x in values)
    signed = any(number.signed for number in numbers)
    bits = max(number.bits + (signed and not number.signed) for number in numbers)

    def extend(wires: Tensor, number: Number) -> Tensor:
        if number.bits == bits:
            return wires
        top = wires[-1] if number.signed else torch.zeros_like(wires[-1])
        return torch.cat([wires, top.expand(bits - number.bits, -1, -1)])

    def join(*wires: Tensor) -> Tensor:
        return torch.cat([*map(extend, wires, numbers)], dim=1)

    slot = builder.move(join, wire_bytes(size, bits), *(x.wires for x in values))
    return Value(size, Number(bits, signed), wires=slot)


def fold(
    builder: Builder,
    x: Value,
    index: Index,
    size: int,
    gadget: Callable[[Number, int, bool], Gadget],
    *,
    repeats: bool,
) -> Value:
    """Combine the elements that each of the index's `size` columns names, a few at a time.

    `gadget` is given the elements' number, how many it combines, and whether it is the last. Gaps are filled
    with an element again if the gadget `repeats` without harm, and else with zero.
    """
    while True:
        groups, ways = _split(index.rows, _MOST_WAYS)
        program, number = gadget(x.number, ways, groups == 1)
        grouped = Index(ways, partial(_grouped, index, groups, ways, repeats))
        x = builder.gates(program, groups * size, number, grouped, wires=x.wires)
        if groups == 1:
            return x
        index = _in_order(groups, size)


def total(builder: Builder, x: Value, index: Index, size: int, result: Number) -> Value:
    """The sum of the elements that each column names, as the number `result`."""

    def gadget(number: Number, ways: int, last: bool) -> Gadget:
        return gadgets.total(number, ways, result, last)

    return fold(builder, x, index, size, gadget, repeats=False)


def largest(builder: Builder, step: Max | Argmax, x: Value) -> Value:
    index, keep = Index(len(step.index), lambda _: step.index), 0
    if isinstance(step, Argmax):  # its first level also reads the labels, which follow the positions
        groups, ways = _split(index.rows, _MOST_WAYS)
        both = index, Index(index.rows, lambda _: step.labels)
        first = Index(2 * ways, lambda w: torch.cat([_grouped(i, groups, ways, True, w) for i in both]))
        program, number = gadgets.largest(x.number, ways, step.bits, step.bits if groups == 1 else 0)
        x = builder.gates(program, groups * step.size, number, first, wires=x.wires)
        if groups == 1:
            return x
        index, keep = _in_order(groups, step.size), step.bits

    def gadget(number: Number, ways: int, last: bool) -> Gadget:
        return gadgets.largest(number, ways, 0, keep if last else 0)

    return fold(builder, x, index, step.size, gadget, repeats=True)


def product(builder: Builder, step: Product, x: Value, y: Value) -> Value:
    program = gadgets.product(x.number, y.number, step.bits)
    return builder.gates(program, step.size, number_of(step), wires=stacked(builder, [x, y]))


def matrix_product(builder: Builder, step: MatrixProduct, x: Value, y: Value) -> Value:
    groups, ways = _split(step.depth, _MOST_PRODUCTS)

    def operands(weights: Weights) -> Tensor:
        left, right = matrix_operands(step)
        indices = Index(step.depth, lambda _: left), Index(step.depth, lambda _: right + x.size)
        return torch.cat([_grouped(index, groups, ways, False, weights) for index in indices])

    program, number = gadgets.inner_product(x.number, y.number, ways, step.bits)
    both = joined(builder, [x, y])
    sums = builder.gates(program, groups * step.size, number, Index(2 * ways, operands), wires=both.wires)
    return total(builder, sums, _in_order(groups, step.size), step.size, number_of(step))


def matrix_operands(step: MatrixProduct) -> tuple[Tensor, Tensor]:
    """The positions of the two factors of each term, as [depth, size] each."""
    m, rows, depth, columns = step.matrices, step.rows, step.depth, step.columns
    left = torch.arange(m * rows * depth, dtype=torch.int32).view(m, rows, depth, 1)
    right = torch.arange(m * depth * columns, dtype=torch.int32).view(m, 1, depth, columns)
    first, second = (x.movedim(2, 0).reshape(depth, -1) for x in torch.broadcast_tensors(left, right))
    return first, second


def lookup(builder: Builder, step: Lookup, x: Value) -> Value:
    program = gadgets.lookup(x.number, step.table.numpy().tobytes(), step.bits)
    return builder.gates(program, x.size, number_of(step), wires=x.wires)


def finish(builder: Builder, outputs: Sequence[Value], device: torch.device = CPU) -> Circuit:
    """The circuit, with one more output if anything was checked: whether all of it was in range.

    If not, the other outputs are zeros. Wrapped values would tell the result's owner more of others' inputs.
    """
    if not builder.checks:
        return Circuit(builder, outputs, None, device)
    checks = joined(builder, builder.checks)

    def gadget(number: Number, ways: int, last: bool) -> Gadget:
        return Gadget(gadgets.conjunction(ways), BIT)

    in_range = fold(builder, checks, _in_order(checks.size, 1), 1, gadget, repeats=True)
    return Circuit(builder, [_zeroed_unless(builder, x, in_range) for x in outputs], in_range, device)


def _zeroed_unless(builder: Builder, x: Value, bit: Value) -> Value:
    def beside(wires: Tensor, one: Tensor) -> Tensor:
        return torch.cat([wires, one.expand(1, x.size, 2)])

    both = builder.move(beside, wire_bytes(x.size, x.number.bits + 1), x.wires, bit.wires)
    return builder.gates(gadgets.zeroed_unless(x.number.bits), x.size, x.number, wires=both)


def _split(count: int, most: int) -> tuple[int, int]:
    """The fewest groups, and how many each then has."""
    groups = -(-count // most)
    return groups, -(-count // groups)


def _in_order(rows: int, size: int) -> Index:
    return Index(rows, lambda _: torch.arange(rows * size, dtype=torch.int32).view(rows, size))


def _grouped(index: Index, groups: int, ways: int, repeats: bool, weights: Weights) -> Tensor:
    """[rows, size] as [ways, groups x size]."""
    rows = index.make(weights)
    filler = rows[-1] if repeats else torch.full_like(rows[-1], -1)
    return torch.cat([rows, filler.expand(groups * ways - len(rows), -1)]).view(ways, -1)
