"""Traces a gadget on residue wires, once, to the gates that both sides and a plain run share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.cost import Cost, count
from secinfer.backends.garbled.residues.moduli import register_words
from secinfer.ops.residues import Gate, Instruction


@dataclass(frozen=True, eq=False)
class ResidueProgram:
    gates: Tensor
    functions: Tensor  # the projections' tables, end to end
    wires: int  # how many Boolean wires the result has
    base: Base  # of the result's residues
    cost: Cost  # for each element

    @property
    def rows(self) -> int:
        return self.cost.rows


@dataclass(frozen=True, eq=False)
class _Node:
    """A gate, and the wire that it makes."""

    kind: Gate
    modulus: int
    a: "_Node | None" = None
    b: "_Node | None" = None
    key: "_Node | None" = None
    numbers: tuple[int, ...] = ()
    function: tuple[int, ...] = ()

    @property
    def operands(self) -> list["_Node"]:
        return [node for node in (self.a, self.b, self.key) if node]


@dataclass(frozen=True, eq=False)
class Residue:
    """scale * node + shift, modulo a prime. Constants wait for the next gate, which often absorbs them.

    Modulo 2 it is a Boolean wire, and serves in `secinfer.circuits`.
    """

    tracer: "Tracer"
    modulus: int
    node: _Node | None  # None for a public constant
    scale: int = 1
    shift: int = 0

    def __add__(self, other: "Residue | int") -> "Residue":
        if isinstance(other, int):
            return replace(self, shift=(self.shift + other) % self.modulus)
        assert self.modulus == other.modulus
        if not other.node or not self.node:
            return self + other.shift if self.node else other + self.shift
        if other.node is self.node:
            return replace(self, scale=1, shift=0) * (self.scale + other.scale) + (self.shift + other.shift)
        numbers = (self.scale, other.scale, 0)
        total = self.tracer.make(_Node(Gate.AFFINE, self.modulus, self.node, other.node, numbers=numbers))
        return total + (self.shift + other.shift)

    def __sub__(self, other: "Residue | int") -> "Residue":
        return self + other * -1

    def __mul__(self, other: "Residue | int") -> "Residue":
        """The other factor may have another modulus, and then counts as the integer that it holds."""
        p = self.modulus
        if isinstance(other, int):
            return Residue(
                self.tracer,
                p,
                self.node if other % p else None,
                self.scale * other % p,
                self.shift * other % p,
            )
        if not other.node or not self.node:
            return other.to(p) * self.shift if other.node else self * other.shift
        x, y = self.settled(), other.to(p)
        if p == 2:
            return self.tracer.make(_Node(Gate.AND, 2, x, y.settled()))
        # x y = x (y + m) - x m, where m is the colour of y's own label of zero. The evaluator knows y + m.
        masked, identity = y.settled(), tuple(range(p))
        function = tuple(value % p for value in other.values())
        garblers = _Node(Gate.GARBLER_HALF, p, b=masked, key=x, function=identity)
        evaluators = _Node(Gate.EVALUATOR_HALF, p, x, masked, other.node, function=function)
        return self.tracer.make(garblers) + self.tracer.make(evaluators)

    def __xor__(self, other: "Residue") -> "Residue":
        return self + other

    def __and__(self, other: "Residue") -> "Residue":
        return self * other

    def __invert__(self) -> "Residue":
        return self + 1

    def project(self, modulus: int, function: Callable[[int], int]) -> "Residue":
        """Any function of this value, in one ciphertext fewer than it has values, or none if it is affine."""
        table = tuple(int(function(value)) % modulus for value in self.values())
        if len(set(table)) == 1:
            return self.tracer.constant(table[0], modulus)
        if modulus == self.modulus:
            line = Residue(self.tracer, modulus, self.node, (table[1] - table[0]) % modulus, table[0])
            if line.values() == table:
                return line
        return self.tracer.make(_Node(Gate.PROJECT, modulus, key=self.node, function=table))

    def to(self, modulus: int) -> "Residue":
        return self.project(modulus, int)

    def values(self) -> tuple[int, ...]:
        """What this is for each value of its node."""
        return tuple(
            (self.scale * x + self.shift) % self.modulus for x in range(self.modulus if self.node else 1)
        )

    def settled(self) -> _Node:
        """A wire that holds this very value."""
        if not self.node:
            return self.tracer.add(_Node(Gate.AFFINE, self.modulus, numbers=(0, 0, self.shift)))
        if (self.scale, self.shift) == (1, 0):
            return self.node
        numbers = (self.scale, 0, self.shift)
        return self.tracer.add(_Node(Gate.AFFINE, self.modulus, self.node, self.node, numbers=numbers))


class Tracer:
    def __init__(self) -> None:
        self._nodes: list[_Node] = []
        self._wires, self._base = 0, Base()

    def add(self, node: _Node) -> _Node:
        self._nodes.append(node)
        return node

    def make(self, node: _Node) -> Residue:
        return Residue(self, node.modulus, self.add(node))

    def constant(self, value: int, modulus: int = 2) -> Residue:
        return Residue(self, modulus, None, 0, value % modulus)

    def load_wires(self, count: int) -> list[Residue]:
        return [self.make(_Node(Gate.LOAD_WIRE, 2, numbers=(bit, -1))) for bit in range(count)]

    def load(self, base: Base, index_row: int = -1, operand: int = 0) -> list[Residue]:
        """The source's residues. Those of a second operand lie below the first's."""
        return [
            self.make(_Node(Gate.LOAD, p, numbers=(operand * base.digits + span.start, index_row)))
            for p, span in base.spans.items()
        ]

    def store_wires(self, wires: Iterable[Residue]) -> None:
        for wire in wires:
            self.add(_Node(Gate.STORE_WIRE, 2, wire.settled(), numbers=(self._wires,)))
            self._wires += 1

    def store(self, residues: Sequence[Residue]) -> None:
        self._base = Base(x.modulus for x in residues)
        for x in residues:
            self.add(_Node(Gate.STORE, x.modulus, x.settled(), numbers=(self._base.spans[x.modulus].start,)))

    def finish(self) -> ResidueProgram:
        nodes = list(_grouped_by_key(_live(self._nodes)))
        registers = _allocate(nodes)
        gates: list[Instruction] = []
        functions: list[int] = []
        key = None
        for node in nodes:
            if node.key and node.key is not key:
                key = node.key
                gates.append(Instruction(Gate.KEY, key.modulus, a=registers[key]))
            places = (registers.get(wire, 0) for wire in (node, node.a, node.b))
            numbers = (len(functions),) if node.key else node.numbers
            gates.append(Instruction(node.kind, node.modulus, *places, *numbers))
            functions += node.function
        return ResidueProgram(
            torch.tensor(gates, dtype=torch.int32).view(-1, len(Instruction._fields)),
            torch.tensor(functions, dtype=torch.uint8),
            self._wires,
            self._base,
            count(gates),
        )


_STORES = (Gate.STORE, Gate.STORE_WIRE)


def _live(nodes: Sequence[_Node]) -> list[_Node]:
    needed = {node for node in nodes if node.kind in _STORES}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.operands)
    return [node for node in nodes if node in needed]


def _grouped_by_key(nodes: Sequence[_Node]) -> Iterator[_Node]:
    """All projections of a wire go with its first, so that its labels are packed and hashed once."""
    projections = defaultdict(list)
    for node in nodes:
        if node.kind is Gate.PROJECT:
            projections[node.key].append(node)
    for node in nodes:
        yield from projections.pop(node.key, []) if node.kind is Gate.PROJECT else [node]


def _allocate(nodes: Sequence[_Node]) -> dict[_Node | None, int]:
    """The first word of each wire's register, from the last gate back. No gate writes where it reads."""
    registers: dict[_Node | None, int] = {}
    free, words = defaultdict[int, list[int]](list), 0
    for node in reversed(nodes):
        for operand in node.operands:
            if operand in registers:
                continue
            if not free[operand.modulus]:
                free[operand.modulus].append(words)
                words += register_words(operand.modulus)
            registers[operand] = free[operand.modulus].pop()
        if node.kind not in _STORES:
            free[node.modulus].append(registers[node])
    return registers
