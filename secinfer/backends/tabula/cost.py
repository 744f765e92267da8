"""Predicts a piece's traffic, work and material, from the circuit alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.backends.ledger import Ledger, Transfer
from secinfer.backends.prediction import Count, Place, places
from secinfer.backends.tabula import linear
from secinfer.backends.tabula.circuit import Circuit, with_inner
from secinfer.backends.tabula.dealer import DEALER
from secinfer.backends.tabula.gadgets.base import Exchange, Gadget
from secinfer.backends.tabula.gadgets.lookup import CompactLookup, Lookup
from secinfer.backends.tabula.gadgets.products import Multiply
from secinfer.backends.tabula.pair import Alone, Choices
from secinfer.backends.tabula.supply import SERVER
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.crypto.transfer import correction_shape, extension_blocks, pad_blocks
from secinfer.net.meter import END
from secinfer.ops.aes import BLOCK_BYTES
from secinfer.ops.ring import ring_for
from secinfer.ops.tables import packed_bytes
from secinfer.plan.program import Rescale


def material(circuit: Circuit) -> dict[Place, dict[str, int]]:
    shared = Counter[Place]()
    for gadget, at in circuit.step_of.items():
        shared[at] += gadget.size * gadget.element_bytes
    stored = {at: {CLIENT: shared[at], SERVER: shared[at]} for at in places(circuit.plan)}
    for at in circuit.layers:
        masks, shares = circuit.layer_bytes(at)
        stored[at] = {CLIENT: masks + shares, SERVER: shares}
    return stored


def online(ledger: Ledger, circuit: Circuit, samples: int) -> None:
    """As `Walk.run`."""

    def size(exchange: Exchange) -> int:
        return sum(packed_bytes(samples * count, bits) for count, bits in exchange)

    def use(gadgets: list[Gadget]) -> None:
        for gadget in with_inner(gadgets):
            for exchange in gadget.exchanges():
                ledger.round(_swap(size(exchange), offline=False))
            ledger.add(_products(gadget)[False].times(2 * samples * gadget.size), offline=False)

    plan = circuit.plan
    for at, gadgets in enumerate(circuit.of_step):
        ledger.place = at
        if layer := circuit.layers.get(at):
            ledger.round([Transfer(CLIENT, SERVER, size([(layer.geometry.in_size, layer.bits)]), False)])
            ledger.add(_convolving(circuit, at, samples), offline=False)
        use(gadgets)
    ledger.place = END
    if plan.checked:
        ledger.round([Transfer(SERVER, CLIENT, SEED_BYTES, False)])
        checked = (step for step in plan.steps if isinstance(step, Rescale) and step.checked)
        key_bytes = sum(step.size * ring_for(step.width).itemsize for step in checked)
        ledger.add(Count(aes_blocks=2 * key_bytes // BLOCK_BYTES), offline=False)
        use(circuit.of_check)
    revealed = [(plan.steps[at].size, plan.steps[at].bits) for at in plan.outputs] + [(1, 1)] * plan.checked
    ledger.round([Transfer(SERVER, CLIENT, size(revealed), False)])


def joint(ledger: Ledger, circuit: Circuit, samples: int, schedule: linear.Schedule) -> None:
    """As the `Joint` supply."""
    linear.rehearse(ledger, CLIENT, SERVER, schedule, list(circuit.layers))
    for gadget, at in circuit.step_of.items():
        tally = _tally(gadget)
        for count, times in Counter(gadget.parts(samples)).items():
            ledger.then(tally.part(Ledger(ledger.parties, at), count), times)
        ledger.place = at
        ledger.add(_products(gadget)[True].times(2 * samples * gadget.size), offline=True)
    if circuit.gadgets:
        ledger.place = END
        ledger.round(_swap(torch.int64.itemsize, offline=True))  # the checksums


def dealt(ledger: Ledger, circuit: Circuit, samples: int) -> None:
    """As the `Dealer`. It and the client both draw the client's shares."""
    for at in circuit.layers:
        ledger.place, (masks, shares) = at, circuit.layer_bytes(at)
        ledger.round([Transfer(DEALER, SERVER, samples * shares, True)])
        drawn = Count(aes_blocks=samples * (masks + shares) // BLOCK_BYTES)
        ledger.add(drawn.plus(_convolving(circuit, at, samples)).times(2), offline=True)
    for gadget, at in circuit.step_of.items():
        ledger.place, count = at, samples * gadget.size
        ledger.round([Transfer(SERVER, DEALER, 1, True)])
        ledger.round([Transfer(DEALER, SERVER, count * gadget.element_bytes, True)])
        drawn = Count(aes_blocks=count * (2 * gadget.element_bytes + _tally(gadget).drawn) // BLOCK_BYTES)
        ledger.add(drawn.plus(_products(gadget)[True].times(count)), offline=True)


def _convolving(circuit: Circuit, at: int, samples: int) -> Count:
    products = samples * circuit.layers[at].geometry.multiply_adds
    return Count.of_multiply_adds(products, circuit.rings[at].itemsize)


def _products(gadget: Gadget) -> tuple[Count, Count]:
    """One party's for one element, online and offline."""
    online = offline = 0
    if isinstance(gadget, Multiply):
        offline = gadget.rows * gadget.depth * gadget.columns
        online = 2 * offline
    elif isinstance(gadget, CompactLookup):
        online = gadget.functions.numel()
    elif isinstance(gadget, Lookup):
        offline = gadget.functions.numel() << gadget.bits
    word_bytes = next(iter(gadget.fields().values())).dtype.itemsize
    return Count.of_multiply_adds(online, word_bytes), Count.of_multiply_adds(offline, word_bytes)


def _swap(size: int, *, offline: bool) -> list[Transfer]:
    return [Transfer(SERVER, CLIENT, size, offline), Transfer(CLIENT, SERVER, size, offline)]


class _Message(NamedTuple):
    """For one element. With no `words`, it makes the transfers, and otherwise it uses them."""

    transfers: int
    words: int = 0  # in each transfer
    width: int = 0
    word_bytes: int = 0
    both_ways: bool = True


class _Tally(Alone):
    """Notes what a `Pair` would send and draw, while a gadget makes one element's material in the clear."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[_Message] = []
        self.drawn = 0  # bytes, by each party
        uniform = self.uniform

        def counted(shape: Sequence[int], ring: torch.dtype) -> Tensor:
            self.drawn += (drawn := uniform(shape, ring)).nbytes
            return drawn

        self.uniform = counted

    def part(self, ledger: Ledger, count: int) -> Ledger:
        """Enter the making of that many elements at once."""
        blocks = 2 * count * self.drawn // BLOCK_BYTES
        for transfers, words, width, word_bytes, both_ways in self.messages:
            rows, length = correction_shape(count * transfers)
            size = packed_bytes(count * transfers * words, width) if words else rows * length
            ledger.round(_swap(size, offline=True)[: 1 + both_ways])
            each_way = pad_blocks(words * word_bytes) if words else extension_blocks()
            blocks += round((1 + both_ways) * count * transfers * each_way)
        ledger.add(Count(aes_blocks=blocks), offline=True)
        return ledger

    def choose(self, bits: Tensor) -> Choices:
        self.messages.append(_Message(bits.numel()))
        return super().choose(bits)

    def cross(self, choices: Choices, words: Tensor, width: int, *, xor: bool = False) -> Tensor:
        self.messages.append(_Message(len(words), words.shape[1], width, words.itemsize))
        return super().cross(choices, words, width, xor=xor)

    def both_set(self, choices: Choices, width: int, ring: torch.dtype) -> Tensor:
        self.messages.append(_Message(len(choices.bits), 1, width, ring.itemsize, both_ways=False))
        return super().both_set(choices, width, ring)


_TALLIES: dict[tuple[object, ...], _Tally] = {}


def _tally(gadget: Gadget) -> _Tally:
    """Gadgets that differ only in their size, or in their functions' values, share one."""
    options = (getattr(gadget, field.name) for field in fields(gadget) if field.name != "size")
    key = (type(gadget), *(x.shape if isinstance(x, Tensor) else x for x in options))
    if key not in _TALLIES:
        gadget.generate(tally := _Tally(), 1)
        _TALLIES[key] = tally
    return _TALLIES[key]
