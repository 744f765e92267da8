"""One server's keys and links for one pass over a plan."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache

from torch import Tensor

from secinfer.backends.mpc.formats import P0, Form, public_share
from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.script.part import Part
from secinfer.backends.mpc.script.timetable import Timetable
from secinfer.backends.mpc.shares import Shares
from secinfer.net.links import Links
from secinfer.ops import aes

_LOCKS: dict[int, threading.Lock] = {}  # by process, since a holder does not come through a fork


class Party:
    """`round_keys` is [1 or samples, the party's groups, bytes], and serves no other pass."""

    def __init__(self, protocol: Protocol, links: Links, round_keys: Tensor) -> None:
        self.number = protocol.servers.index(links.name)
        self.digests: list[Tensor] = []  # of its checks on the others
        self._protocol, self._links, self._round_keys = protocol, links, round_keys
        self._range_keys = round_keys[:, -1].contiguous()
        self._nonce = 0

    def run(self, layer: Layer, *arguments: Tensor) -> list[Tensor]:
        with compiling():
            part = _compile(self._protocol, layer, self.number)
        results, digests = part.run(
            arguments, self._links, self._round_keys, self._next_nonce(), offline=self.number == P0
        )
        self.digests += digests
        return results

    def digest(self, alarms: Sequence[Tensor], so_far: Tensor) -> Tensor:
        """Fold a layer's alarms into each sample's digest, under a key that the client never sees."""
        nonce = self._next_nonce()
        if not alarms:  # as at Trio's dealer
            return so_far
        (words,) = alarms  # under one nonce, two equal alarms would cancel
        return so_far ^ aes.digest(words, self._range_keys, nonce)

    def add_public(self, masked: Tensor, constant: Tensor) -> Tensor:
        return masked + public_share(constant, Form.MASKED, self.number)

    def _next_nonce(self) -> int:
        # All parties take the same steps, so they all count alike.
        self._nonce += 1
        return self._nonce


def compiling() -> threading.Lock:
    """Without it, every party and lane in a process would write the same script at the same time."""
    return _LOCKS.setdefault(os.getpid(), threading.Lock())


@lru_cache(maxsize=4096)
def _compile(protocol: Protocol, layer: Layer, party: int) -> Part:
    return Part(write(protocol, layer), party, protocol.servers, protocol.groups_of(party))


@lru_cache(maxsize=64)
def write(protocol: Protocol, layer: Layer) -> Timetable:
    """Parties that share a process share this work."""
    shares = Shares(protocol.primitives(layer.word_bits), layer.adder.fan_in)
    layer.write(shares)
    return Timetable(shares.script)
