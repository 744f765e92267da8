"""The language that protocols are written in.

A script says what happens to one element of a layer. Each value belongs to the parties that can compute
it: those that hold all its operands. Nothing else gives a party a value but `send`, so a script that uses
a secret in the wrong place fails as it is written.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

from secinfer.ops.stage import Opcode

V = TypeVar("V", bound="Value")
BitLike: TypeAlias = "Bit | int"
Rounds: TypeAlias = tuple[int, ...]
"""For each party, the first round in which it can hold a value."""

NEVER = 1 << 32

# A table takes tens of thousands of gates, and an enum's members are slow to look up.
_NOT, _XOR, _AND, _XOR_AND = Opcode.NOT, Opcode.XOR, Opcode.AND, Opcode.XOR_AND


class Message(NamedTuple):
    round: int
    sender: int
    receiver: int
    bits: int


class Value:
    """The result of one instruction.

    Besides arithmetic, `opcode` is LOAD for an argument, READ for a message, COPY for one plane of a
    transposed word, CLEAR for a word whose first rows are the given planes, STORE for a result, and DIGEST
    for one side of a check. csrc/script/values.h reads the constants.
    """

    __slots__ = ("constants", "opcode", "operands", "position", "ready", "script")
    is_word: ClassVar[bool] = False

    def __init__(
        self,
        script: "Script",
        opcode: Opcode,
        operands: tuple["Value", ...],
        constants: tuple[int, ...],
        ready: Rounds,
    ) -> None:
        self.script = script
        self.opcode = opcode
        self.operands = operands
        self.constants = constants
        self.ready = ready
        self.position = len(script.values)
        script.values.append(self)

    @property
    def message(self) -> Message | None:
        return self.constants if isinstance(self.constants, Message) else None


class Bit(Value):
    """One bit of every element. Plain 0 and 1 mix in freely, and arithmetic is modulo 2."""

    __slots__ = ()

    def __xor__(self, other: BitLike) -> BitLike:
        if isinstance(other, int):
            return ~self if other else self
        if other is self:
            return 0
        if other.opcode is _AND:
            return self.script.compute(Bit, _XOR_AND, (self, *other.operands))
        if self.opcode is _AND:
            return self.script.compute(Bit, _XOR_AND, (other, *self.operands))
        return self.script.compute(Bit, _XOR, _ordered(self, other))

    def __and__(self, other: BitLike) -> BitLike:
        if isinstance(other, int):
            return self if other else 0
        return self if other is self else self.script.compute(Bit, _AND, _ordered(self, other))

    def __invert__(self) -> "Bit":
        if self.opcode is _NOT and isinstance(self.operands[0], Bit):
            return self.operands[0]
        return self.script.compute(Bit, _NOT, (self,))

    __rxor__ = __add__ = __radd__ = __sub__ = __rsub__ = __xor__
    __rand__ = __mul__ = __rmul__ = __and__

    def word(self) -> "Word":
        """As the number 0 or 1."""
        return self.script.compute(Word, Opcode.SPREAD, (self,))


class Word(Value):
    """A ring element. Plain integers mix in freely."""

    __slots__ = ()
    is_word = True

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
        return self.script.compute(Word, Opcode.AFFINE, (source,), (_wrapped(factor), _wrapped(offset)))


class Script:
    """`start` gives the first round of each party, numbered from 0. Words have `word_bits` bits, 32 or 64."""

    def __init__(self, start: Mapping[int, int], word_bits: int) -> None:
        self.start = start
        self.word_bits = word_bits
        self.values: list[Value] = []
        self._computed: dict[tuple[object, ...], Value] = {}
        self._held_by = cache(lambda parties: _rounds(len(start), {at: start[at] for at in parties}))

    def argument(self, slot: int, parties: Iterable[int]) -> Word:
        """The tensor that each of these parties passes in that position."""
        return Word(self, Opcode.LOAD, (), (slot,), self._held_by(tuple(parties)))

    def random(self, kind: type[V], parties: tuple[int, ...]) -> V:
        """A fresh uniform value, from the seed that just these parties share."""
        return kind(self, Opcode.RANDOM, (), parties, self._held_by(parties))

    def send(self, value: V, sender: int, receiver: int, bits: int = 1, *, after: int = 0) -> V:
        """The value's low `bits` bits, which both hold from the next round on. It waits for round `after`."""
        leaves = max(_when_held(value, sender), after)
        ready = [NEVER] * len(self.start)
        ready[sender], ready[receiver] = leaves + 1, max(leaves + 1, self.start[receiver])
        return type(value)(self, Opcode.READ, (value,), Message(leaves, sender, receiver, bits), tuple(ready))

    def check(self, message: Value, sides: Mapping[int, Value], bits: int, *, after: int = 0) -> None:
        """Two parties' values agree in their low `bits` bits unless the message was altered.

        If it is sent, each adds its side to its digest, under the seed that just the two share.
        """
        common = message.position, bits, len(self.values), *sides
        for party, value in sides.items():
            Value(self, Opcode.DIGEST, (value,), (max(_when_held(value, party), after), party, *common), ())

    def either(self, words: Mapping[int, Word], bits: int) -> Word:
        """The low `bits` bits on which the parties' words agree, as one value that they all hold."""
        ready = _rounds(len(self.start), {party: _when_held(word, party) for party, word in words.items()})
        return Word(self, Opcode.FIELD, tuple(words.values()), (bits, 0, *words), ready)

    def join(self, bits: Sequence[Bit]) -> Word:
        """The word with these bits, lowest first."""
        return self.compute(Word, Opcode.TRANSPOSE, (self.compute(Word, Opcode.CLEAR, tuple(bits)),))

    def result(self, words: Mapping[int, Word], ring_bits: int) -> None:
        """Each of these parties returns its word, as a tensor of 32- or 64-bit integers."""
        for party, word in words.items():
            Value(self, Opcode.STORE, (word,), (_when_held(word, party), party, ring_bits), ())

    def compute(
        self, kind: type[V], opcode: Opcode, operands: tuple[Value, ...], constants: tuple[int, ...] = ()
    ) -> V:
        known = self._computed.get(key := (opcode, operands, constants))
        if isinstance(known, kind):
            return known
        ready = operands[0].ready
        for operand in operands:
            if operand.ready != ready:
                ready = _later(ready, operand.ready)
        value = self._computed[key] = kind(self, opcode, operands, constants, ready)
        return value

    def forget(self) -> None:
        """Free the values now: they and the script refer to each other."""
        self._computed.clear()
        self.values.clear()


def _rounds(parties: int, holders: Mapping[int, int]) -> Rounds:
    return tuple(holders.get(party, NEVER) for party in range(parties))


@cache
def _later(first: Rounds, second: Rounds) -> Rounds:
    both = tuple(map(max, first, second))
    if min(both) == NEVER:
        raise ValueError("No party holds all the operands.")
    return both


def _when_held(value: Value, party: int) -> int:
    if value.ready[party] == NEVER:
        raise ValueError(f"Party {party} does not hold this value.")
    return value.ready[party]


def _wrapped(constant: int) -> int:
    return (constant + (1 << 63)) % (1 << 64) - (1 << 63)


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    return (a, b) if a.position < b.position else (b, a)
