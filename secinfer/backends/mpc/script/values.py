"""The language that protocols are written in.

A script says what happens to one element of a layer. Each value belongs to the parties that can compute
it: those that hold all its operands. Nothing else gives a party a value but `send`, so a script that uses
a secret in the wrong place fails as it is written.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from secinfer.ops.stage import Opcode

V = TypeVar("V", bound="Value")
BitLike: TypeAlias = "Bit | int"


@dataclass(frozen=True)
class Message:
    sender: int
    receiver: int
    bits: int
    round: int


class Value:
    """The result of one instruction.

    Besides arithmetic, `opcode` is LOAD for an argument, READ for a message, COPY for one plane of a
    transposed word, CLEAR for a word whose first rows are the given planes, and DIGEST for one side of a
    check.
    """

    def __init__(
        self, script: "Script", opcode: Opcode, operands: tuple["Value", ...], constants: tuple[int, ...]
    ) -> None:
        self.script = script
        self.opcode = opcode
        self.operands = operands
        self.constants = constants
        self.rows = script.word_bits if isinstance(self, Word) else 1
        self.position = len(script.values)
        self.ready: dict[int, int] = {}  # for each party that can hold it, the first round in which it can
        self.message: Message | None = None
        self.checks: list[Value] = []  # of a message: they are made if it is sent
        self.alternatives: Mapping[int, Value] = {}  # where parties differ, each one's only operand
        script.values.append(self)

    def operands_at(self, party: int) -> tuple["Value", ...]:
        return (self.alternatives[party],) if self.alternatives else self.operands


class Bit(Value):
    """One bit of every element. Plain 0 and 1 mix in freely, and arithmetic is modulo 2."""

    def __xor__(self, other: BitLike) -> BitLike:
        if isinstance(other, int):
            return ~self if other else self
        if other is self:
            return 0
        for a, b in ((self, other), (other, self)):
            if b.opcode is Opcode.AND:
                return self.script.compute(Bit, Opcode.XOR_AND, (a, *b.operands))
        return self.script.compute(Bit, Opcode.XOR, _ordered(self, other))

    def __and__(self, other: BitLike) -> BitLike:
        if isinstance(other, int):
            return self if other else 0
        return self if other is self else self.script.compute(Bit, Opcode.AND, _ordered(self, other))

    def __invert__(self) -> "Bit":
        if self.opcode is Opcode.NOT and isinstance(self.operands[0], Bit):
            return self.operands[0]
        return self.script.compute(Bit, Opcode.NOT, (self,))

    __rxor__ = __add__ = __radd__ = __sub__ = __rsub__ = __xor__
    __rand__ = __mul__ = __rmul__ = __and__

    def word(self) -> "Word":
        """As the number 0 or 1."""
        return self.script.compute(Word, Opcode.SPREAD, (self,))


class Word(Value):
    """A ring element. Plain integers mix in freely."""

    def __add__(self, other: "Word | int") -> "Word":
        if isinstance(other, int):
            return self._affine(1, other)
        for a, b in ((self, other), (other, self)):
            if b.opcode is Opcode.MULTIPLY:
                return self.script.compute(Word, Opcode.MULTIPLY_ADD, (a, *b.operands))
        return self.script.compute(Word, Opcode.ADD, (self, other))

    def __sub__(self, other: "Word | int") -> "Word":
        if isinstance(other, int):
            return self + -other
        return self.script.compute(Word, Opcode.SUBTRACT, (self, other))

    def __rsub__(self, other: int) -> "Word":
        return self._affine(-1, other)

    def __mul__(self, other: "Word | int") -> "Word":
        if isinstance(other, int):
            return self._affine(other, 0)
        return self.script.compute(Word, Opcode.MULTIPLY, (self, other))

    __radd__ = __add__
    __rmul__ = __mul__

    def field(self, first: int, bits: int) -> "Word":
        """The number in `bits` bits from bit `first` up."""
        return self.script.compute(Word, Opcode.FIELD, (self,), (bits, first))

    def bits(self, count: int) -> list[Bit]:
        """The lowest `count` bits, lowest first."""
        planes = self.script.compute(Word, Opcode.TRANSPOSE, (self,))
        return [self.script.compute(Bit, Opcode.COPY, (planes,), (row,)) for row in range(count)]

    def _affine(self, factor: int, offset: int) -> "Word":
        source: Value = self
        if (factor, offset) == (1, 0):
            return self
        if self.opcode is Opcode.AFFINE:
            (source,), (inner_factor, inner_offset) = self.operands, self.constants
            factor, offset = factor * inner_factor, factor * inner_offset + offset
        return self.script.compute(Word, Opcode.AFFINE, (source,), (factor, offset))


class Script:
    """`start` gives each party's first round. Words have `word_bits` bits, 32 or 64."""

    def __init__(self, start: Mapping[int, int], word_bits: int) -> None:
        self.start = start
        self.word_bits = word_bits
        self.values: list[Value] = []
        self.results: list[tuple[Mapping[int, Word], int]] = []
        self._computed: dict[tuple[object, ...], Value] = {}

    def argument(self, slot: int, parties: Iterable[int]) -> Word:
        """The tensor that each of these parties passes in that position."""
        return self._given(Word(self, Opcode.LOAD, (), (slot,)), parties)

    def random(self, kind: type[V], parties: tuple[int, ...]) -> V:
        """A fresh uniform value, from the seed that just these parties share."""
        return self._given(kind(self, Opcode.RANDOM, (), parties), parties)

    def send(self, value: V, sender: int, receiver: int, bits: int = 1, *, after: int = 0) -> V:
        """The value's low `bits` bits, which both hold from the next round on. It waits for round `after`."""
        sent = type(value)(self, Opcode.READ, (value,), ())
        sent.message = Message(sender, receiver, bits, max(value.ready[sender], after))
        arrives = sent.message.round + 1
        sent.ready = {sender: arrives, receiver: max(arrives, self.start[receiver])}
        return sent

    def check(self, message: Value, sides: Mapping[int, Value], bits: int, *, after: int = 0) -> None:
        """Two parties' values agree in their low `bits` bits unless the message was altered.

        Each adds its side to its digest, under the seed that just the two share.
        """
        draw = len(self.values)
        for party, value in sides.items():
            side = Value(self, Opcode.DIGEST, (value,), (bits, draw, *sorted(sides)))
            side.ready = {party: max(value.ready[party], after)}
            message.checks.append(side)

    def either(self, words: Mapping[int, Word], bits: int) -> Word:
        """The low `bits` bits on which the parties' words agree, as one value that they all hold."""
        common = Word(self, Opcode.FIELD, tuple(words.values()), (bits, 0))
        common.alternatives = words
        common.ready = {party: word.ready[party] for party, word in words.items()}
        return common

    def join(self, bits: Sequence[Bit]) -> Word:
        """The word with these bits, lowest first."""
        return self.compute(Word, Opcode.TRANSPOSE, (self.compute(Word, Opcode.CLEAR, tuple(bits)),))

    def result(self, words: Mapping[int, Word], ring_bits: int) -> None:
        """Each of these parties returns its word, as a tensor of 32- or 64-bit integers."""
        self.results.append((words, ring_bits))

    def compute(
        self, kind: type[V], opcode: Opcode, operands: tuple[Value, ...], constants: tuple[int, ...] = ()
    ) -> V:
        known = self._computed.get((opcode, operands, constants))
        if isinstance(known, kind):
            return known
        value = self._computed[opcode, operands, constants] = kind(self, opcode, operands, constants)
        value.ready = operands[0].ready
        for operand in operands[1:]:
            other = operand.ready
            value.ready = {
                party: max(at, other[party]) for party, at in value.ready.items() if party in other
            }
        if not value.ready:
            raise ValueError(f"No party holds all the operands of {opcode.name}.")
        return value

    def _given(self, value: V, parties: Iterable[int]) -> V:
        value.ready = {party: self.start[party] for party in parties}
        return value


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    return (a, b) if a.position < b.position else (b, a)
