"""Counts messages as the links would, without sending any, and the work between them.

The links count rounds with Lamport clocks. A ledger keeps, for each party, how far its clock has come from
where each party's began. That is a matrix over (max, +), so pieces, lanes and repeats compose exactly.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

from secinfer.backends.prediction import Count, Place
from secinfer.net.meter import BEGIN

PHASES = (False, True)  # whether it is offline
_NEVER = -(1 << 62)

Clock: TypeAlias = tuple[int, ...]


class Transfer(NamedTuple):
    sender: str
    receiver: str
    size: int
    offline: bool


class Ledger:
    """What is entered goes to `place`. Lists are indexed by `offline`, as a `Meter`'s are."""

    def __init__(self, parties: Sequence[str], place: Place = BEGIN) -> None:
        self.parties, self.place = parties, place
        self.counts = [defaultdict[Place, Count](Count) for _ in PHASES]
        self.links = [Counter[tuple[str, str]]() for _ in PHASES]
        self._rounds = [0, 0]
        start = {party: tuple(0 if other == party else _NEVER for other in parties) for party in parties}
        self._clocks: list[dict[str, Clock]] = [dict(start) for _ in PHASES]

    def total(self, *, offline: bool) -> Count:
        return reduce(Count.plus, self.counts[offline].values(), Count())

    def add(self, count: Count, *, offline: bool) -> None:
        self.counts[offline][self.place] = self.counts[offline][self.place].plus(count)

    def count(self, transfer: Transfer) -> None:
        """Bytes that travel in a message that is entered apart from them."""
        self.links[transfer.offline][transfer.sender, transfer.receiver] += transfer.size
        self.add(Count(transfer.size), offline=transfer.offline)

    def send(self, transfer: Transfer) -> Clock:
        """What the message carries, for `receive`."""
        sender, _, _, offline = transfer
        carried = tuple(depth + 1 for depth in self._clocks[offline][sender])
        longer = max(0, max(carried) - self._rounds[offline])
        self._rounds[offline] += longer
        self.add(Count(rounds=longer, messages=1), offline=offline)
        self.count(transfer)
        return carried

    def receive(self, receiver: str, carried: Clock, *, offline: bool) -> None:
        self._clocks[offline][receiver] = tuple(map(max, self._clocks[offline][receiver], carried))

    def round(self, transfers: Iterable[Transfer]) -> None:
        """Messages that all leave before any of them arrives."""
        for transfer, carried in [(transfer, self.send(transfer)) for transfer in transfers]:
            self.receive(transfer.receiver, carried, offline=transfer.offline)

    def then(self, other: "Ledger", times: int = 1) -> None:
        """Go on with all that is in another ledger, so many times over."""
        for offline in PHASES:
            clocks, power, left = self._clocks[offline], other._clocks[offline], times
            while left:
                clocks = _follow(clocks, power) if left & 1 else clocks
                power, left = _follow(power, power) if left > 1 else power, left >> 1
            counts = {place: count.times(times) for place, count in other.counts[offline].items()}
            self._enter(counts, clocks, offline)
            self.links[offline].update({link: times * size for link, size in other.links[offline].items()})

    def beside(self, lanes: Sequence[tuple["Ledger", Mapping[str, str]]]) -> None:
        """Go on with ledgers that run side by side. Each comes with the party in each of its roles."""
        for offline in PHASES:
            counts, clocks = defaultdict[Place, Count](Count), dict(self._clocks[offline])
            for lane, hosts in lanes:
                before = {role: self._clocks[offline][hosts[role]] for role in self.parties}
                for role, clock in _follow(before, lane._clocks[offline]).items():
                    clocks[hosts[role]] = tuple(map(max, clocks[hosts[role]], clock))
                for place, count in lane.counts[offline].items():
                    rounds = max(counts[place].rounds, count.rounds)
                    counts[place] = counts[place].plus(count)._replace(rounds=rounds)
                for (sender, receiver), size in lane.links[offline].items():
                    self.links[offline][hosts[sender], hosts[receiver]] += size
            self._enter(counts, clocks, offline)

    def _enter(self, counts: Mapping[Place, Count], clocks: dict[str, Clock], offline: bool) -> None:
        """Where chains overlap, they add fewer rounds than their own, and the earliest places gain by it."""
        rounds = max(map(max, clocks.values()))
        left, own = rounds - self._rounds[offline], self.counts[offline]
        for place, count in reversed(list(counts.items())):
            added = min(left, count.rounds)
            own[place], left = own[place].plus(count._replace(rounds=added)), left - added
        self._rounds[offline], self._clocks[offline] = rounds, clocks


def _follow(first: Mapping[str, Clock], second: Mapping[str, Clock]) -> dict[str, Clock]:
    columns = list(zip(*first.values(), strict=True))
    return {
        party: tuple(max(map(add, clock, column)) for column in columns) for party, clock in second.items()
    }
