"""What a piece of a batch sends, from the circuit alone. The tests hold it to the links' counters."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.tabula.circuit import Circuit, with_inner
from secinfer.backends.tabula.gadgets.base import Exchange, Gadget
from secinfer.backends.tabula.pair import Alone, Choices
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.crypto.transfer import correction_shape
from secinfer.ops.tables import packed_bytes


class Traffic(NamedTuple):
    bytes: int
    rounds: int


def online(circuit: Circuit, samples: int) -> Traffic:
    def size(exchange: Exchange) -> int:
        return sum(packed_bytes(samples * count, bits) for count, bits in exchange)

    def swaps(gadgets: list[Gadget]) -> list[tuple[int, int]]:
        return [(size(both), size(both)) for gadget in with_inner(gadgets) for both in gadget.exchanges()]

    plan, messages = circuit.plan, []  # each with the client's bytes and the server's
    for at, gadgets in enumerate(circuit.of_step):
        if layer := circuit.layers.get(at):
            messages.append((size([(layer.geometry.in_size, layer.bits)]), 0))
        messages += swaps(gadgets)
    if plan.checked:
        messages += [(0, SEED_BYTES), *swaps(circuit.of_check)]
    revealed = [(plan.steps[at].size, plan.steps[at].bits) for at in plan.outputs] + [(1, 1)] * plan.checked
    messages.append((0, size(revealed)))
    client = server = 0
    for up, down in messages:
        client, server = max(client, (server + 1) * bool(down)), max(server, (client + 1) * bool(up))
    return Traffic(sum(map(sum, messages)), max(client, server))


def table_bytes(circuit: Circuit, samples: int) -> int:
    """What the parties send to make the gadgets' material. This makes one part of each, in the clear."""
    total = 2 * torch.int64.itemsize * bool(circuit.gadgets)  # the checksums
    for gadget in circuit.gadgets:
        for count, parts in Counter(map(len, gadget.parts(samples))).items():
            gadget.generate(tally := _Tally(), count)
            total += parts * tally.bytes
    return total


class _Tally(Alone):
    bytes = 0

    def choose(self, bits: Tensor) -> Choices:
        rows, length = correction_shape(bits.numel())
        self.bytes += 2 * rows * length
        return super().choose(bits)

    def cross(self, choices: Choices, words: Tensor, width: int) -> Tensor:
        self.bytes += 2 * packed_bytes(words.numel(), width)
        return super().cross(choices, words, width)

    cross_bits = cross

    def both_set(self, choices: Choices, width: int, ring: torch.dtype) -> Tensor:
        self.bytes += packed_bytes(len(choices.bits), width)
        return super().both_set(choices, width, ring)
