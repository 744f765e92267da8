"""Decides in which round each party computes each value of a script, and lays out the buffers.

Messages leave as early as they can, and all else is computed as late as it can be, so that little is
carried from one round to the next. What no result depends on is dropped, messages included.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from secinfer.backends.mpc.script.values import Script, Value
from secinfer.ops.stage import Opcode


class Route(NamedTuple):
    """Names a buffer of rows. A party's route to itself carries its state to later rounds."""

    round: int
    sender: int
    receiver: int


class Place(NamedTuple):
    """Where a value lies in a buffer, as READ and WRITE take it."""

    rows: int
    segment_start: int
    segment_rows: int
    offset: int


@dataclass(frozen=True)
class Layout:
    rows: int
    places: Mapping[Value, Place]


def as_held(value: Value, party: int) -> Value:
    """To its sender, a message is just the value that it sent."""
    while value.message and value.message.sender == party:
        value = value.operands[0]
    return value


def _is_computed(value: Value) -> bool:
    """Arguments, messages and random values are fetched afresh in each round that uses them."""
    return value.opcode not in (Opcode.LOAD, Opcode.READ, Opcode.RANDOM)


class Timetable:
    def __init__(self, script: Script) -> None:
        self.script = script
        # For each party and value, the rounds that use it. The first of them computes it.
        self.uses: dict[int, dict[Value, set[int]]] = {party: defaultdict(set) for party in script.start}
        carried: dict[Route, list[tuple[int, Value, int]]] = defaultdict(list)
        for words, _ in script.results:
            for party, word in words.items():
                self._use(word, party, word.ready[party])
        for value in reversed(script.values):
            for party, uses in self.uses.items():
                if value not in uses:
                    continue
                first = min(uses[value])
                if message := value.message:
                    leaves = value.ready[message.sender]
                    self._use(value.operands[0], message.sender, leaves)
                    carried[Route(leaves, message.sender, party)].append((first, value, message.bits))
                else:
                    for operand in value.operands:
                        self._use(operand, party, first)
        # For each party and round, the values that it computes.
        self.due: dict[tuple[int, int], set[Value]] = defaultdict(set)
        for party, uses in self.uses.items():
            _split_planes_at_once(uses, party)
            for value in filter(_is_computed, uses):
                first, *later = sorted(uses[value])
                self.due[party, first].add(value)
                if later:
                    carried[Route(first, party, party)].append((later[0], value, value.rows))
        self.rounds = 1 + max(max(rounds) for uses in self.uses.values() for rounds in uses.values())
        self.layouts = {route: _lay_out(entries) for route, entries in sorted(carried.items())}

    def _use(self, value: Value, party: int, at: int) -> None:
        self.uses[party][as_held(value, party)].add(at)


def _split_planes_at_once(uses: dict[Value, set[int]], party: int) -> None:
    """Carry a transposed word as separate planes, so that each later round reads only its own."""
    for value, rounds in uses.items():
        if value.opcode is Opcode.COPY:
            planes = as_held(value.operands[0], party)
            uses[planes] = {min(uses[planes])}
            rounds |= uses[planes]


def _lay_out(entries: list[tuple[int, Value, int]]) -> Layout:
    """What one round reads forms a segment, so the kernel reads it as one stream."""
    entries.sort(key=lambda entry: (entry[0], entry[1].position))
    places: dict[Value, Place] = {}
    start = 0
    for _, group in groupby(entries, key=lambda entry: entry[0]):
        segment = [(value, rows) for _, value, rows in group]
        total, offset = sum(rows for _, rows in segment), 0
        for value, rows in segment:
            places[value] = Place(rows, start, total, offset)
            offset += rows
        start += total
    return Layout(start, places)
