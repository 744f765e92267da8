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


class Timetable:
    def __init__(self, script: Script) -> None:
        self.script = script
        # For each party and value, the rounds that use it.
        self._uses: dict[int, dict[Value, set[int]]] = {party: defaultdict(set) for party in script.start}
        # For each buffer, its values: the first round that reads one, the value, and its rows.
        self._carried: dict[Route, list[tuple[int, Value, int]]] = defaultdict(list)
        self._find_uses()
        self.rounds = sorted(
            {at for uses in self._uses.values() for rounds in uses.values() for at in rounds}
        )
        # For each party and round, the values that it computes.
        self.due: dict[tuple[int, int], set[Value]] = defaultdict(set)
        for party in script.start:
            self._assign_rounds(party)
        self.layouts = {route: _lay_out(entries) for route, entries in sorted(self._carried.items())}

    def source(self, value: Value, party: int) -> Route:
        """Where the party reads a message, or a value that it computed in an earlier round."""
        if message := value.message:
            return Route(message.round, message.sender, message.receiver)
        return Route(min(self._uses[party][value]), party, party)

    def drawn_rows(self, party: int) -> int:
        """Of keystream, for its random values and the keys of its checks, however often it uses each."""
        used = self._uses[party]
        masks = sum(value.rows for value in used if value.opcode is Opcode.RANDOM)
        return masks + sum(value.constants[0] for value in used if value.opcode is Opcode.DIGEST)

    def _find_uses(self) -> None:
        for words, _ in self.script.results:
            for party, word in words.items():
                self._uses[party][word].add(word.ready[party])
        for side in self._needed_checks():
            for party, at in side.ready.items():
                self._uses[party][side].add(at)
        for value in reversed(self.script.values):
            users = {party: uses[value] for party, uses in self._uses.items() if value in uses}
            if users and (message := value.message):
                self._uses[message.sender][value.operands[0]].add(message.round)
                first = min(users[message.receiver])
                self._carried[self.source(value, message.receiver)].append((first, value, message.bits))
                continue
            for party, rounds in users.items():
                for operand in value.operands_at(party):
                    self._uses[party][operand].update(_computing(value, rounds))

    def _needed_checks(self) -> list[Value]:
        """Those of every message that a result or another check depends on."""
        pending: list[Value] = [word for words, _ in self.script.results for word in words.values()]
        needed: set[Value] = set()
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                pending += [*value.operands, *value.checks]
        return [value for value in self.script.values if value in needed and value.opcode is Opcode.DIGEST]

    def _assign_rounds(self, party: int) -> None:
        uses = self._uses[party]
        for value, rounds in uses.items():
            if value.opcode is Opcode.COPY:
                # Split a transposed word at once, so that each later round reads only its own planes.
                uses[value.operands[0]] = {min(uses[value.operands[0]])}
                rounds |= uses[value.operands[0]]
        for value, rounds in uses.items():
            computing = _computing(value, rounds)
            for at in computing:
                self.due[party, at].add(value)
            if computing and (later := rounds - computing):
                self._carried[self.source(value, party)].append((min(later), value, value.rows))


def _computing(value: Value, rounds: set[int]) -> set[int]:
    """Of the rounds that use a value, those that compute it. A plane is cheaper to carry than its word."""
    if value.opcode in (Opcode.LOAD, Opcode.READ, Opcode.RANDOM):
        return set()  # fetched afresh each time
    return rounds if value.opcode is Opcode.SPREAD else {min(rounds)}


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
