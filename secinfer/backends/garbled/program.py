"""Traces a gadget, once, to the list of gates that the garbler's and the evaluator's kernels both run."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from secinfer.backends.garbled.work import Work
from secinfer.ops.garbling import Gate

_WORK = {
    Gate.LOAD: Work.MOVED_WIRE,
    Gate.STORE: Work.MOVED_WIRE,
    Gate.PUBLIC: Work.MOVED_WIRE,
    Gate.AND: Work.AND_GATE,
    Gate.LOAD_LABEL: Work.RING_LABEL,
    Gate.STORE_LABEL: Work.RING_LABEL,
}


@dataclass(frozen=True, eq=False)
class Program:
    gates: Tensor
    rows: int  # of the table, for each element
    wires: int  # how many Boolean wires the result has
    planes: int  # the result's digits are modulo 2^planes, or it has none
    work: Mapping[Work, int]  # for each element

    @cached_property
    def aes_blocks(self) -> int:
        """The evaluator's for one element: one for each row, and one for each label that it hashes."""
        kinds = Counter(self.gates[:, 0].tolist())
        return self.rows + 2 * (kinds[Gate.AND] + kinds[Gate.HASH]) + kinds[Gate.ADD] + kinds[Gate.SUBTRACT]


class Wire:
    """A gate with a constant, or with the same wire twice, is worked out here and takes no row."""

    __slots__ = ("tracer",)

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer

    def __xor__(self, other: "Wire") -> "Wire":
        tracer = self.tracer
        if self is other:
            return tracer.constant(False, self)
        if self in tracer.constants:
            self, other = other, self
        if other in tracer.constants:
            return ~self if tracer.constants[other] else self
        return tracer.make(Gate.XOR, self, other)

    def __and__(self, other: "Wire") -> "Wire":
        tracer = self.tracer
        if self in tracer.constants:
            self, other = other, self
        if other in tracer.constants:
            return self if tracer.constants[other] else other
        return self if self is other else tracer.make(Gate.AND, self, other)

    def __invert__(self) -> "Wire":
        if self in self.tracer.constants:
            return self.tracer.constant(not self.tracer.constants[self], self)
        return self.tracer.make(Gate.NOT, self)


class _Traced(NamedTuple):
    kind: Gate
    wire: Wire | None
    a: Wire | int
    b: Wire | int
    makes_wire: bool = False


class Tracer:
    def __init__(self) -> None:
        self.constants: dict[Wire, bool] = {}
        self._gates: list[_Traced] = []
        self._stored = self._planes = 0

    def make(self, kind: Gate, a: Wire | int, b: Wire | int = 0) -> Wire:
        wire = Wire(self)
        self._gates.append(_Traced(kind, wire, a, b, True))
        return wire

    def constant(self, value: bool, any_wire: Wire) -> Wire:
        if not self.constants:
            zero = self.make(Gate.XOR, any_wire, any_wire)
            self.constants = {zero: False, self.make(Gate.NOT, zero): True}
        return [*self.constants][value]

    def load(self, bits: int, index_row: int = -1, first: int = 0) -> list[Wire]:
        return [self.make(Gate.LOAD, first + bit, index_row) for bit in range(bits)]

    def public(self, bits: int, index_row: int) -> list[Wire]:
        return [self.make(Gate.PUBLIC, bit, index_row) for bit in range(bits)]

    def store(self, wires: Iterable[Wire], first: int | None = None, step: int = 1) -> None:
        """As the result's next wires, or as every `step`th from `first`."""
        for wire, at in zip(wires, itertools.count(self._stored if first is None else first, step)):
            self._gates.append(_Traced(Gate.STORE, wire, at, 0))
            self._stored += 1

    def decompose(self, planes: int, shift: int = 0) -> list[Wire]:
        """The bits of the source modulo 2^planes, divided by 2^shift and rounded half up.

        With the bits below it cleared, plane i of the label is the Boolean label of bit i. Subtracting that
        bit clears it in turn. Adding it clears it too, and carries: that is the rounding, for nothing.
        """
        self._gates.append(_Traced(Gate.LOAD_LABEL, None, 0, planes))
        bits = [self.make(Gate.PLANE, 0, planes)]
        for i in range(planes - 1):
            self._gates.append(_Traced(Gate.ADD if i == shift - 1 else Gate.SUBTRACT, bits[i], i, planes))
            bits.append(self.make(Gate.PLANE, i + 1, planes))
        return bits[shift:]

    def compose(self, bits: Sequence[Wire], signed: bool, planes: int) -> None:
        """Give the result the digits of that number modulo 2^planes."""
        self._gates.append(_Traced(Gate.CLEAR_LABEL, None, 0, planes))
        for i, bit in enumerate(bits[:planes]):
            is_sign = signed and i == len(bits) - 1
            self._gates.append(_Traced(Gate.SUBTRACT if is_sign else Gate.ADD, bit, i, planes))
        self._gates.append(_Traced(Gate.STORE_LABEL, None, 0, planes))
        self._planes = planes

    def finish(self) -> Program:
        """From the last gate back: drop those that nothing reads, and give each live wire a register."""
        registers: dict[Wire, int] = {}
        free, unused = list[int](), itertools.count()

        def number(field: Wire | int | None) -> int:
            if not isinstance(field, Wire):
                return field or 0
            if field not in registers:
                registers[field] = free.pop() if free else next(unused)
            return registers[field]

        kept = []
        for kind, wire, a, b, makes_wire in reversed(self._gates):
            if wire in registers or not makes_wire:
                kept.append((kind, number(wire), number(a), number(b)))
                if wire and makes_wire:
                    free.append(registers.pop(wire))
        work = Counter(_WORK.get(gate[0], Work.FREE_GATE) for gate in kept)
        work[Work.RING_ROW] = sum(b - a - 1 for kind, _, a, b in kept if kind in (Gate.ADD, Gate.SUBTRACT))
        gates = torch.from_numpy(np.array(kept[::-1], dtype=np.int32).reshape(-1, 4))
        return Program(gates, 2 * work[Work.AND_GATE] + work[Work.RING_ROW], self._stored, self._planes, work)
