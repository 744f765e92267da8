"""Traces a gadget, once, to the list of gates that the garbler's and the evaluator's kernels both run."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.ops.garbling import Gate


@dataclass(frozen=True, eq=False)
class Program:
    gates: Tensor
    rows: int  # of the table, for each element
    wires: int  # how many Boolean wires the result has
    planes: int  # the result's digits are modulo 2^planes, or it has none


@dataclass(frozen=True, eq=False)
class Wire:
    tracer: "Tracer"

    def __xor__(self, other: "Wire") -> "Wire":
        return self.tracer.make(Gate.XOR, self, other)

    def __and__(self, other: "Wire") -> "Wire":
        return self.tracer.make(Gate.AND, self, other)

    def __invert__(self) -> "Wire":
        return self.tracer.make(Gate.NOT, self)


class _Traced(NamedTuple):
    kind: Gate
    wire: Wire | None
    a: Wire | int
    b: Wire | int
    makes_wire: bool = False

    @property
    def rows(self) -> int:
        if self.kind in (Gate.ADD, Gate.SUBTRACT):
            assert isinstance(self.a, int)
            assert isinstance(self.b, int)
            return self.b - self.a - 1
        return 2 if self.kind is Gate.AND else 0

    @property
    def wires(self) -> list[Wire]:
        return [field for field in (self.wire, self.a, self.b) if isinstance(field, Wire)]


class Tracer:
    def __init__(self) -> None:
        self._gates: list[_Traced] = []
        self._stored = self._planes = 0

    def make(self, kind: Gate, a: Wire | int, b: Wire | int = 0) -> Wire:
        wire = Wire(self)
        self._gates.append(_Traced(kind, wire, a, b, makes_wire=True))
        return wire

    def load(self, bits: int, index_row: int = -1) -> list[Wire]:
        return [self.make(Gate.LOAD, bit, index_row) for bit in range(bits)]

    def public(self, bits: int, index_row: int) -> list[Wire]:
        return [self.make(Gate.PUBLIC, bit, index_row) for bit in range(bits)]

    def store(self, wires: Sequence[Wire]) -> None:
        for wire in wires:
            self._gates.append(_Traced(Gate.STORE, wire, self._stored, 0))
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
        registers: dict[Wire | None, int] = {}
        free, unused = list[int](), itertools.count()
        gates, rows = [], 0
        for gate in reversed(self._gates):
            if gate.makes_wire and gate.wire not in registers:
                continue
            for wire in gate.wires:
                if wire not in registers:
                    registers[wire] = free.pop() if free else next(unused)
            operands = (field if isinstance(field, int) else registers[field] for field in (gate.a, gate.b))
            gates.append([gate.kind, registers.get(gate.wire, 0), *operands])
            rows += gate.rows
            if gate.makes_wire:
                free.append(registers.pop(gate.wire))
        return Program(
            torch.tensor(gates[::-1], dtype=torch.int32).view(-1, 4), rows, self._stored, self._planes
        )
