"""One server's keys and links for one pass over a plan."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import xor

import torch
from torch import Tensor

from secinfer.backends.mpc.compiling import part_of
from secinfer.backends.mpc.formats import P0, Form, public_share
from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.protocol import Protocol
from secinfer.net.device import DeviceLinks
from secinfer.net.links import Links
from secinfer.ops import aes
from secinfer.ops.queue import Queue


class _Site:
    """The party's links and keys, for the layers that run in one kind of memory."""

    def __init__(self, links: Links, round_keys: Tensor) -> None:
        self.links, self.round_keys, self.range_keys = links, round_keys, round_keys[:, -1].contiguous()


class Party:
    """`round_keys` is [1 or samples, the party's groups, bytes], and serves no other pass.

    A layer runs where its arguments are: on the CPU, or on the queue's device.
    """

    def __init__(self, protocol: Protocol, links: Links, round_keys: Tensor, queue: Queue) -> None:
        self.number = protocol.servers.index(links.name)
        self.digests: list[Tensor] = []  # of its checks on the others
        self._protocol, self._queue = protocol, queue
        self._on_cpu = _Site(links, round_keys)
        self._hashes: list[Tensor] = []
        self._nonce = 0

    def run(self, layer: Layer, *arguments: Tensor) -> list[Tensor]:
        site = self._site(arguments[0])
        results, digests = part_of(self._protocol, layer, self.number).run(
            arguments, site.links, site.round_keys, self._next_nonce(), offline=self.number == P0
        )
        self.digests += digests
        return results

    def watch(self, alarms: Sequence[Tensor]) -> None:
        """Hash each sample's part of a layer's alarms, under a key that the client never sees."""
        nonce = self._next_nonce()
        if alarms:  # Trio's dealer has none
            (words,) = alarms  # under one nonce, two equal alarms would cancel
            self._hashes.append(aes.digest(words, self._site(words).range_keys, nonce))

    def range_digest(self, samples: int) -> Tensor:
        """For each sample, of all the alarms that it has watched."""
        return reduce(xor, self._queue.download(self._hashes), torch.zeros(samples, dtype=torch.int64))

    def add_public(self, masked: Tensor, constant: Tensor) -> Tensor:
        return masked + public_share(constant, Form.MASKED, self.number)

    def _site(self, x: Tensor) -> _Site:
        return self._on_cpu if x.is_cpu else self._on_device

    @cached_property
    def _on_device(self) -> _Site:
        return _Site(
            DeviceLinks(self._on_cpu.links, self._queue), self._queue.upload(self._on_cpu.round_keys)
        )

    def _next_nonce(self) -> int:
        # All parties take the same steps, so they all count alike.
        self._nonce += 1
        return self._nonce
