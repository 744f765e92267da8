"""Predicts one lane's traffic, work and material, from the plan's scripts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.backends.ledger import Ledger, Transfer
from secinfer.backends.mpc.compiling import compiled
from secinfer.backends.mpc.formats import KNOWERS, P0, P1
from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.party import Party
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.setting import PREPARED_BATCH, Setting
from secinfer.backends.mpc.steps import Steps
from secinfer.backends.prediction import Count, Place, multiply_adds
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.meter import BEGIN, END
from secinfer.ops.aes import BLOCK_BYTES, ROUND_KEY_BYTES
from secinfer.ops.devices import CPU
from secinfer.ops.queue import Queue
from secinfer.ops.script import Buffer
from secinfer.ops.stage import row_bytes


class Outline(NamedTuple):
    """All that a script's cost depends on."""

    messages: list[Buffer]  # in the order of their rounds
    results: Counter[int]  # how many each party returns
    drawn: dict[int, int]  # the rows of keystream that each party uses


class Call(NamedTuple):
    """One run of a script."""

    layer: Layer
    elements: int  # for each sample
    alarms: bool = False  # whether its last result goes into the range check's digest


@lru_cache(maxsize=4096)
def outline(protocol: Protocol, layer: Layer) -> Outline:
    script, parties = compiled(protocol, layer), range(len(protocol.servers))
    return Outline(
        [message for _, message in script.messages],
        Counter(buffer.sender for buffer in script.buffers if buffer.kind < 0),
        {party: script.drawn_rows(party) for party in parties},
    )


def schedule(setting: Setting, batch: int) -> dict[Place, list[Call]]:
    """The scripts that a pass over `batch` samples runs at each place."""
    return _RehearsedSteps(setting, batch).calls()


def dealt_sizes(setting: Setting, party: int) -> dict[Place, list[int]]:
    """A prepared sample's part of each message that a server gets from the dealer."""
    return {
        place: [
            rows * row_bytes(call.elements, call.layer.word_bits)
            for call in calls
            for _, sender, receiver, rows in outline(setting.protocol, call.layer).messages
            if (sender, receiver) == (P0, party)
        ]
        for place, calls in schedule(setting, PREPARED_BATCH).items()
    }


def material(setting: Setting) -> dict[Place, dict[str, int]]:
    stored: dict[Place, dict[str, int]] = defaultdict(dict, {BEGIN: {CLIENT: SEED_BYTES}})
    for party, name in enumerate(setting.protocol.servers):
        for place, sizes in dealt_sizes(setting, party).items():
            stored[place][name] = sum(sizes)
        keys = ROUND_KEY_BYTES * len(setting.protocol.groups_of(party))
        stored[BEGIN][name] = keys + SEED_BYTES * (party in setting.dealers)
    stored[END][setting.protocol.servers[P0]] += released_bytes(setting)
    return dict(stored)


def released_bytes(setting: Setting) -> int:
    return sum(setting.released_sizes) * torch.int64.itemsize


def inferring(setting: Setting, samples: int, *, prepared: bool) -> Ledger:
    """As `MpcServer.infer`."""
    protocol, names = setting.protocol, setting.protocol.servers
    ledger = Ledger((CLIENT, *names)) if prepared else _agreeing(setting, seeds=1)
    ledger.add(_input_masks(setting, samples).times(1 + len(setting.dealers) - prepared), offline=False)
    for at, (step, format) in enumerate(zip(setting.plan.inputs, setting.input_formats, strict=True)):
        ledger.place, size = at, samples * step.size * format.ring.itemsize
        ledger.round(Transfer(CLIENT, names[party], size, False) for party in KNOWERS)
    ledger.place = BEGIN
    _enter(ledger, protocol.confirmation_traffic(KNOWERS, offline=False))
    _pass(ledger, setting, samples, range(P1 if prepared else P0, len(names)), prepared=prepared)
    _enter(ledger, protocol.verification_traffic())
    early = not (prepared or protocol.verified)
    ledger.round(
        Transfer(names[party], CLIENT, samples * released_bytes(setting), early and party == P0)
        for parties in setting.revealers
        for party in parties
    )
    return ledger


def preparing(setting: Setting, samples: int) -> Ledger:
    """As `MpcServer.prepare`."""
    ledger = _agreeing(setting, seeds=samples)
    ledger.add(_input_masks(setting, samples), offline=True)
    _pass(ledger, setting, samples, [P0], prepared=True)
    return ledger


def _agreeing(setting: Setting, seeds: int) -> Ledger:
    protocol, names = setting.protocol, setting.protocol.servers
    ledger = Ledger((CLIENT, *names))
    ledger.round(Transfer(CLIENT, names[party], seeds * SEED_BYTES, True) for party in setting.dealers)
    _enter(ledger, protocol.confirmation_traffic(setting.dealers, offline=True))
    _enter(ledger, protocol.agreement_traffic())
    return ledger


def _input_masks(setting: Setting, samples: int) -> Count:
    inputs = zip(setting.plan.inputs, setting.input_formats, strict=True)
    return Count(aes_blocks=samples * sum(x.size * form.ring.itemsize for x, form in inputs) // BLOCK_BYTES)


def _pass(ledger: Ledger, setting: Setting, samples: int, parties: Sequence[int], *, prepared: bool) -> None:
    """What those parties send and compute. A prepared sample has keys and rows of its own."""
    plan, names = setting.plan, setting.protocol.servers
    scripts, units = schedule(setting, PREPARED_BATCH if prepared else samples), samples if prepared else 1
    for at, calls in scripts.items():
        ledger.place = at
        if at != END and (products := samples * multiply_adds(plan.steps[at])):
            for party in parties:
                count = Count.of_multiply_adds(products, setting.formats[at].ring.itemsize)
                ledger.add(count, offline=party == P0)
        for layer, elements, alarms in calls:
            script, rounds = outline(setting.protocol, layer), defaultdict(list)
            row = units * row_bytes(samples // units * elements, layer.word_bits)
            for now, sender, receiver, rows in script.messages:
                if sender in parties:
                    rounds[now].append(Transfer(names[sender], names[receiver], rows * row, sender == P0))
            _enter(ledger, rounds.values())
            for party in parties:
                drawn = script.drawn[party] * row
                if alarms and script.results[party] == script.results[P1]:
                    drawn += units * elements * layer.word_bits // 8
                ledger.add(Count(aes_blocks=drawn // BLOCK_BYTES), offline=party == P0)


def _enter(ledger: Ledger, rounds: Iterable[list[Transfer]]) -> None:
    for transfers in rounds:
        ledger.round(transfers)


class _Rehearsal(Party):
    """Has no keys and no links: it only notes the scripts that it is asked to run."""

    def __init__(self, protocol: Protocol) -> None:
        self.number, self._protocol = P1, protocol
        self.calls: list[Call] = []

    def run(self, layer: Layer, *arguments: Tensor) -> list[Tensor]:
        self.calls.append(Call(layer, arguments[0].numel()))
        result = torch.empty_like(arguments[0], dtype=layer.result.ring)
        return [result] * outline(self._protocol, layer).results[P1]

    def watch(self, alarms: Sequence[Tensor]) -> None:
        self.calls[-1] = self.calls[-1]._replace(alarms=bool(alarms))

    def range_digest(self, samples: int) -> Tensor:
        return torch.empty(samples, dtype=torch.int64)


class _RehearsedSteps(Steps):
    """A pass over one sample, whose values mean nothing."""

    def __init__(self, setting: Setting, batch: int) -> None:
        def blank(at: int, sources: Sequence[Tensor] = ()) -> Tensor:
            return torch.empty(1, setting.plan.steps[at].size, dtype=setting.formats[at].ring)

        self._rehearsal, self._calls = _Rehearsal(setting.protocol), dict[Place, list[Call]]()
        inputs = [blank(at) for at in range(len(setting.plan.inputs))]
        super().__init__(setting, self._rehearsal, blank, Queue(CPU), inputs, batch)

    def calls(self) -> dict[Place, list[Call]]:
        self.run()
        return {**self._calls, END: self._rehearsal.calls}

    def _evaluate(self, at: int) -> Tensor:
        value = super()._evaluate(at)
        self._calls[at], self._rehearsal.calls = self._rehearsal.calls, []
        return value
