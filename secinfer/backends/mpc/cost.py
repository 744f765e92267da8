"""Predicts a call's traffic and a prepared sample's size, from the timetables of the plan's scripts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.backends.mpc.formats import KNOWERS, P0, P1
from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.party import Party, compiling, write
from secinfer.backends.mpc.protocol import Protocol, Transfer
from secinfer.backends.mpc.script.timetable import Route
from secinfer.backends.mpc.setting import PREPARED_BATCH, Setting
from secinfer.backends.mpc.steps import Steps
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.ops.aes import ROUND_KEY_BYTES
from secinfer.ops.devices import CPU
from secinfer.ops.queue import Queue
from secinfer.ops.stage import row_bytes


class Traffic(NamedTuple):
    """As the links count it: the bytes over all of them, and the longest chain of messages."""

    bytes: int
    rounds: int


class Outline(NamedTuple):
    """All that a script's cost depends on."""

    messages: dict[Route, int]  # the rows of each, in the order of their rounds
    results: int  # how many P1 returns


@lru_cache(maxsize=4096)
def outline(protocol: Protocol, layer: Layer) -> Outline:
    with compiling():
        timetable = write(protocol, layer)
    routes = {
        route: layout.rows for route, layout in timetable.layouts.items() if route.sender != route.receiver
    }
    return Outline(routes, sum(P1 in words for words, _ in timetable.script.results))


def schedule(setting: Setting, batch: int) -> list[tuple[Layer, int]]:
    """The scripts that a pass over `batch` samples runs, each with the elements that one sample has in it."""

    def blank(at: int, sources: Sequence[Tensor] = ()) -> Tensor:
        return torch.zeros(1, setting.plan.steps[at].size, dtype=setting.formats[at].ring)

    party, inputs = _Rehearsal(setting.protocol), [blank(at) for at in range(len(setting.plan.inputs))]
    Steps(setting, party, blank, Queue(CPU), inputs, batch).run()
    return party.layers


def dealt_sizes(setting: Setting) -> dict[int, list[int]]:
    """For each server, a prepared sample's part of each message from the dealer."""
    sizes = defaultdict(list)
    for layer, elements in schedule(setting, PREPARED_BATCH):
        for route, rows in outline(setting.protocol, layer).messages.items():
            if route.sender == P0:
                sizes[route.receiver].append(rows * row_bytes(elements, layer.word_bits))
    return sizes


def prepared_bytes(setting: Setting) -> dict[str, int]:
    dealt, stored = dealt_sizes(setting), {CLIENT: SEED_BYTES}
    for party, name in enumerate(setting.protocol.servers):
        keys = ROUND_KEY_BYTES * len(setting.protocol.groups_of(party))
        kept = released_bytes(setting) if party == P0 else sum(dealt[party])
        stored[name] = keys + SEED_BYTES * (party in setting.dealers) + kept
    return stored


def predict(setting: Setting, samples: int) -> tuple[Traffic, Traffic]:
    """The offline and the online traffic of one unprepared piece."""
    sent, depths = Counter[bool](), Counter[tuple[str, bool]]()
    for transfers in _rounds(setting, samples):
        carried = [depths[transfer.sender, transfer.offline] + 1 for transfer in transfers]
        for (_, receiver, size, offline), depth in zip(transfers, carried, strict=True):
            sent[offline] += size
            depths[receiver, offline] = max(depths[receiver, offline], depth)

    def traffic(*, offline: bool) -> Traffic:
        return Traffic(sent[offline], max(depth for (_, phase), depth in depths.items() if phase == offline))

    return traffic(offline=True), traffic(offline=False)


def _rounds(setting: Setting, samples: int) -> Iterator[list[Transfer]]:
    protocol, names = setting.protocol, setting.protocol.servers
    yield [Transfer(CLIENT, names[party], SEED_BYTES, True) for party in setting.dealers]
    yield from protocol.confirmation_traffic(setting.dealers, offline=True)
    yield from protocol.agreement_traffic()
    for step, format in zip(setting.plan.inputs, setting.input_formats, strict=True):
        yield [
            Transfer(CLIENT, names[to], samples * step.size * format.ring.itemsize, False) for to in KNOWERS
        ]
    yield from protocol.confirmation_traffic(KNOWERS, offline=False)
    for layer, elements in schedule(setting, samples):
        rounds, row = defaultdict(list), row_bytes(samples * elements, layer.word_bits)
        for (at, sender, receiver), rows in outline(protocol, layer).messages.items():
            rounds[at].append(Transfer(names[sender], names[receiver], rows * row, sender == P0))
        yield from rounds.values()
    yield from protocol.verification_traffic()
    yield [
        Transfer(
            names[party], CLIENT, samples * released_bytes(setting), party == P0 and not protocol.verified
        )
        for parties in setting.revealers
        for party in parties
    ]


def released_bytes(setting: Setting) -> int:
    return sum(setting.released_sizes) * torch.int64.itemsize


class _Rehearsal(Party):
    """Has no keys and no links: it only notes the scripts that it is asked to run."""

    def __init__(self, protocol: Protocol) -> None:
        self.number, self._protocol = P1, protocol
        self.layers: list[tuple[Layer, int]] = []

    def run(self, layer: Layer, *arguments: Tensor) -> list[Tensor]:
        self.layers.append((layer, arguments[0].numel()))
        return [torch.zeros_like(arguments[0], dtype=layer.result.ring)] * outline(
            self._protocol, layer
        ).results

    def digest(self, alarms: Sequence[Tensor], so_far: Tensor) -> Tensor:
        return so_far
