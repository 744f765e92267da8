"""What one party's links have carried, and where in the plan its time and bytes went."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from time import perf_counter
from typing import NamedTuple

BEGIN, END = -1, -2
"""What belongs to no step of a plan: seeds and keys; the range check, verification and the outputs."""

_IDLE = -3
_MOST_MARKS = 4096


class Tally(NamedTuple):
    """One party's seconds in one step, and the bytes that it sent."""

    step: int
    working: float = 0.0
    waiting: float = 0.0
    online_bytes: int = 0
    offline_bytes: int = 0
    is_untimed: int = 0  # nonzero if the party has kept some of the step's seconds to itself

    def untimed(self) -> "Tally":
        return self._replace(working=0.0, waiting=0.0, is_untimed=1)


def added(tallies: Iterable[Tally]) -> list[Tally]:
    """One for each step."""
    steps = defaultdict(list)
    for step, *counts in tallies:
        steps[step].append(counts)
    return [Tally(step, *map(sum, zip(*counts, strict=True))) for step, counts in steps.items()]


@dataclass(slots=True)
class Meter:
    """`bytes_sent` and `depth` are indexed by `offline`: [online, offline].

    `depth` is a Lamport clock for each phase. A message carries its sender's clock plus one, and the
    receiver's clock rises to that, so the largest clock of all parties is the longest chain of messages.

    Entering a step only notes the time and the counters. The differences are taken if somebody asks.
    """

    party: str = ""
    bytes_sent: list[int] = field(default_factory=lambda: [0, 0])
    depth: list[int] = field(default_factory=lambda: [0, 0])
    offline_wait: float = 0.0
    settled: list[Tally] = field(default_factory=list)
    waited: float = 0.0
    lanes: Sequence["Meter"] = ()  # that are running in its place
    _marks: list[tuple[int, float, float, int, int]] = field(default_factory=list)
    _swept: float = 0.0
    _sweeping: float = 0.0

    def sending(self, size: int, offline: bool) -> int:
        """Count a message, and give the depth that it carries."""
        self.bytes_sent[offline] += size
        return self.depth[offline] + 1

    def received(self, depth: int, offline: bool, waited: float) -> None:
        if depth > self.depth[offline]:
            self.depth[offline] = depth
        self.waited += waited
        if offline:
            self.offline_wait += waited

    def enter(self, step: int = _IDLE) -> None:
        """With no step, stop the clock."""
        online, offline = self.bytes_sent
        self._marks.append((step, perf_counter(), self.waited, online, offline))

    def itemize(self, parts: Iterable[tuple[int, int]], *, offline: bool) -> None:
        """Of a message that serves several steps: put down each (step, bytes) to its own."""
        if self._marks:
            for step, size in parts:
                for own, sent in (step, size), (self._marks[-1][0], -size):
                    self.settled.append(Tally(own, 0.0, 0.0, sent * (not offline), sent * offline))

    def sweep(self, samples: float) -> None:
        self._swept, self._sweeping = self._swept + self._sweeping, samples
        if len(self._marks) + len(self.settled) > _MOST_MARKS:
            self.settled, self._marks = self.tallies(), self._marks[-1:]

    def samples_done(self, steps: int) -> float:
        """Roughly, in a plan of that many steps. Any thread may ask."""
        last = self._marks[-1][0] if self._marks else BEGIN
        share = 1 if last in (END, _IDLE) else (last + 2) / (steps + 2)  # above zero once it has begun
        return self._swept + self._sweeping * share + sum(lane.samples_done(steps) for lane in self.lanes)

    def tallies(self) -> list[Tally]:
        spans = (
            Tally(a[0], max(0.0, b[1] - a[1] - (b[2] - a[2])), b[2] - a[2], b[3] - a[3], b[4] - a[4])
            for a, b in pairwise(self._marks)
            if a[0] != _IDLE
        )
        return added([*self.settled, *spans])

    def absorb(self, meters: Sequence["Meter"]) -> None:
        """Add the counters of channels that ran side by side, with clocks that started from these."""
        for phase in (False, True):
            self.bytes_sent[phase] += sum(meter.bytes_sent[phase] for meter in meters)
            self.depth[phase] = max(meter.depth[phase] for meter in meters)
        self.offline_wait += max(meter.offline_wait for meter in meters)
        self.settled += side_by_side([meter.tallies() for meter in meters])
        self.lanes = ()
        self.sweep(0)
        self._swept += sum(meter._swept + meter._sweeping for meter in meters)


def side_by_side(workers: Sequence[Sequence[Tally]]) -> list[Tally]:
    """Their bytes add up. Their times are averaged, so that they still add up to the time that passed."""
    count = sum(map(bool, workers))
    whole = added(tally for worker in workers for tally in worker)
    return [x._replace(working=x.working / count, waiting=x.waiting / count) for x in whole]
