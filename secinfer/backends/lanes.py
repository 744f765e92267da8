"""Pipelining and load balancing (PIGEON, section 5), for a protocol whose servers can swap roles.

A lane is an ordinary conversation, with a thread, a device and a channel of its own. A batch is spread over
the lanes, so that while one computes, another's messages travel. Lanes may also assign the roles to the
servers differently. Each assignment has its own dealing of the weights and each sample runs in one lane, so
a server never holds two shares of one sharing.
"""

import itertools
import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from time import perf_counter
from typing import Generic, TypeAlias, TypeVar

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Client, Material, Server
from secinfer.backends.ledger import Ledger
from secinfer.backends.prediction import Place
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.net.meter import BEGIN, END
from secinfer.ops.profiler import invitation
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Result, Weights

Assignment: TypeAlias = tuple[str, ...]
"""The server that takes each role. Roles go by the servers' names, in the protocol's order."""

Role = TypeVar("Role", Client, Server)
Outcome = TypeVar("Outcome")


_COMPUTING = 2  # about so many lanes want the cores at any moment
_SPARE_BYTES = 1 << 20  # a lane's seeds, checks and headers


def balanced_assignments(servers: Assignment) -> list[Assignment]:
    """Any two roles fall on every ordered pair of servers equally often, so all links carry the same.

    That takes all six orders of three servers, and the twelve even ones of four.
    """
    orders = list(itertools.permutations(range(len(servers))))
    if len(servers) > 3:
        orders = [
            order for order in orders if sum(a > b for a, b in itertools.combinations(order, 2)) % 2 == 0
        ]
    return [tuple(servers[at] for at in order) for order in orders]


@dataclass(frozen=True)
class Lanes:
    """Lane i has assignment i and device i, each counted round and round. Assignment 0 is the usual."""

    assignments: Sequence[Assignment]
    count: int
    piece: int  # the most samples that a lane runs at once
    worth: float = math.inf  # a sample's time on its busiest link, over the time that one more lane costs

    def busy(self, samples: int) -> int:
        """How many lanes an unprepared piece takes. With k, it costs about k + samples * worth / k."""
        wanted = max(math.sqrt(samples * self.worth), math.ceil(samples / self.piece))
        return round(min(wanted, self.count))

    def deal(self, deal: Callable[[], dict[str, Weights]]) -> dict[str, Weights]:
        if len(self.assignments) == 1:
            return deal()
        held: dict[str, Weights] = {name: {} for name in self._hosts(0)}
        for number in range(len(self.assignments)):
            hosts = self._hosts(number)
            for role, shares in deal().items():
                held[hosts[role]] |= {f"{number}/{name}": x for name, x in shares.items()}
        return held

    def client(
        self, start: Callable[[Weights, Links], Client], held: Weights, links: Links, sample_bytes: int
    ) -> Client:
        """`sample_bytes` is what a server sends the client for one sample."""
        if self.count == 1:
            return start(held, links)
        starts = [partial(start, self._held(held, lane)) for lane in range(self.count)]
        return _LaneClient(self, starts, sample_bytes, links)

    def server(
        self,
        load: Callable[[str, Weights, torch.device], Callable[[Links], Server]],
        name: str,
        held: Weights,
        devices: Sequence[torch.device],
        sample_bytes: Callable[[], int],
    ) -> Callable[[Links], Server]:
        """`load` takes a role, its weights and a device. `sample_bytes` gives one sample's whole traffic."""

        @cache
        def loaded(assignment: int, device: torch.device) -> Callable[[Links], Server]:
            return load(self._role(name, assignment), self._held(held, assignment), device)

        starts = [loaded(i % len(self.assignments), devices[i % len(devices)]) for i in range(self.count)]
        return starts[0] if self.count == 1 else partial(_LaneServer, self, starts, sample_bytes())

    def material(self, by_role: dict[Place, dict[str, int]]) -> dict[Place, dict[str, int]]:
        """By party, and on average. A sample's material also names its lane."""
        if self.count == 1:
            return by_role
        turns = range(len(self.assignments))
        return {
            place: {
                name: sum(stored.get(self._role(name, turn), 0) for turn in turns) // len(turns)
                + torch.int64.itemsize * (place == BEGIN)
                for name in self._hosts(0)
            }
            for place, stored in by_role.items()
        }

    def rehearse(self, lane: Callable[[int], Ledger], samples: int, *, prepared: bool) -> Ledger:
        """From a lane's ledger for any number of samples. Which lane goes first changes no count."""
        if self.count == 1:
            return lane(samples)
        ledger, lane, most = Ledger(list(self._hosts(0))), cache(lane), self.count * self.piece
        for size, times in (most, samples // most), (samples % most, 1):
            if size and times:
                busy = self.count if prepared else self.busy(size)
                piece, shares = Ledger(ledger.parties), [len(range(i, size, busy)) for i in range(busy)]
                piece.beside([(lane(share), self._hosts(i)) for i, share in enumerate(shares) if share])
                ledger.then(piece, times)
        return ledger

    def view(self, channel: Links, lane: int) -> "_Renamed":
        """A lane's channel, on which the parties go by their roles."""
        return _Renamed(channel, self._role(channel.name, lane), self._hosts(lane))

    def _hosts(self, lane: int) -> dict[str, str]:
        assignment = self.assignments[lane % len(self.assignments)]
        return {CLIENT: CLIENT, **dict(zip(self.assignments[0], assignment, strict=True))}

    def _role(self, name: str, lane: int) -> str:
        return next(role for role, host in self._hosts(lane).items() if host == name)

    def _held(self, held: Weights, lane: int) -> Weights:
        if len(self.assignments) == 1:
            return held
        prefix = f"{lane % len(self.assignments)}/"
        return {name.removeprefix(prefix): x for name, x in held.items() if name.startswith(prefix)}


class _Renamed(Links):
    def __init__(self, links: Links, role: str, hosts: Mapping[str, str]) -> None:
        super().__init__(role)
        self._links, self._hosts = links, hosts
        self._exchanging = False
        self.fellows = threading.Barrier(1)

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        hosts = self._hosts
        self._exchanging = True
        messages = self._links.exchange(
            {hosts[role]: x for role, x in sends.items()},
            {hosts[role]: size for role, size in receives.items()},
            offline=offline,
        )
        self._exchanging = False
        return {role: messages[hosts[role]] for role in receives}

    def muster(self) -> None:
        began = perf_counter()
        self.fellows.wait()
        self._links.meter.waited += perf_counter() - began

    def enter(self, step: int) -> None:
        self._links.enter(step)

    def sweep(self, samples: float) -> None:
        self._links.sweep(samples)

    def name_hosts(self, error: BaseException) -> BaseException:
        """The protocol blames roles, where the links blame hosts, as a user would."""
        if self._exchanging or not isinstance(error, ProtocolAbort):
            return error
        return ProtocolAbort(re.sub("|".join(self._hosts), lambda role: self._hosts[role[0]], str(error)))


class _Conversations(Generic[Role]):
    """One party's side of every lane. After an error it is of no more use."""

    def __init__(
        self, lanes: Lanes, starts: Sequence[Callable[[Links], Role]], sample_bytes: int, links: Links
    ) -> None:
        self._lanes, self._piece = lanes, lanes.count * lanes.piece
        self._links = links
        self._channels = links.split(lanes.count, 2 * self._piece * sample_bytes + lanes.count * _SPARE_BYTES)
        self._next_lane = 0
        self._views = [lanes.view(channel, lane) for lane, channel in enumerate(self._channels)]
        self._roles: list[Role] = self._together(
            {i: partial(starts[i], x) for i, x in enumerate(self._views)}
        )

    def prepare(self, samples: int) -> list[Material]:
        pieces = [min(self._piece, samples - done) for done in range(0, samples, self._piece)]
        return [material for piece in pieces for material in self._prepare_piece(piece)]

    def _prepare_piece(self, samples: int) -> list[Material]:
        shares = self._spread(samples, self._lanes.count)
        made = self._together({i: partial(self._roles[i].prepare, len(own)) for i, own in shares.items()})
        placed = {
            sample: {**material, "lane": torch.tensor(lane)}
            for (lane, own), materials in zip(shares.items(), made, strict=True)
            for sample, material in zip(own, materials, strict=True)
        }
        return [placed[sample] for sample in range(samples)]

    def _share_out(self, samples: int, prepared: Sequence[Material]) -> dict[int, list[int]]:
        """Each busy lane's samples."""
        if not prepared:
            return self._spread(samples, self._lanes.busy(samples))
        shares = defaultdict(list)
        for sample, material in enumerate(prepared):
            shares[int(material["lane"])].append(sample)
        return shares

    def _spread(self, samples: int, lanes: int) -> dict[int, list[int]]:
        """The next call goes on from here, so that small batches rotate too."""
        first, count, used = self._next_lane, self._lanes.count, min(samples, lanes)
        self._next_lane = (first + (samples if lanes == count else used)) % count
        return {(first + i) % count: list(range(i, samples, lanes)) for i in range(used)}

    def _together(self, jobs: dict[int, Callable[[], Outcome]]) -> list[Outcome]:
        """Run each job in its lane."""
        meter, invitations = self._links.meter, {lane: invitation() for lane in jobs}
        for channel in self._channels:
            channel.meter.depth = list(meter.depth)
        meter.lanes = [channel.meter for channel in self._channels]
        meter.enter()
        outcomes: dict[int, Outcome] = {}
        errors: list[BaseException] = []
        cores = -(-torch.get_num_threads() // min(len(jobs), _COMPUTING))
        fellows = threading.Barrier(len(jobs))

        def work(lane: int) -> None:
            self._views[lane].fellows = fellows
            try:
                limit_own_threads(cores)
                with (
                    torch.inference_mode(),
                    invitations[lane],
                    self._channels[lane].timed(self._links.labels),
                ):
                    outcomes[lane] = jobs[lane]()
            except BaseException as error:
                errors.append(self._views[lane].name_hosts(error))
                fellows.abort()
                self._channels[lane].interrupt()

        name = threading.current_thread().name
        threads = [
            threading.Thread(target=work, args=(i,), name=f"{name}-lane{i}", daemon=True) for i in jobs
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            if errors:
                raise errors[0]
        except BaseException:  # also Ctrl-C
            fellows.abort()
            self._channels[0].interrupt()
            # A traceback leads back to these through `work`, and would keep the material.
            errors.clear()
            jobs.clear()
            raise
        meter.absorb([channel.take_meter() for channel in self._channels])
        meter.enter(END)
        return [outcomes[lane] for lane in jobs]


class _LaneServer(_Conversations[Server], Server):
    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        self._together(
            {
                lane: partial(self._roles[lane].infer, len(own), _materials(prepared, own))
                for lane, own in self._share_out(samples, prepared).items()
            }
        )


class _LaneClient(_Conversations[Client], Client):
    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        shares = self._share_out(len(inputs[0]), prepared)
        jobs: dict[int, Callable[[], Result]] = {
            lane: partial(self._roles[lane].infer, [x[own] for x in inputs], _materials(prepared, own))
            for lane, own in shares.items()
        }
        result = Result.join(self._together(jobs))
        order = torch.tensor([sample for own in shares.values() for sample in own]).argsort()
        return Result([y[order] for y in result.outputs], result.out_of_range[order])


def _materials(prepared: Sequence[Material], samples: Sequence[int]) -> list[Material]:
    return [{name: x for name, x in prepared[at].items() if name != "lane"} for at in samples if prepared]
