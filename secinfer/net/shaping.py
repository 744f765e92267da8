"""Makes links on one machine behave like a slower network's."""

import math
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from secinfer.net.frames import memory_of
from secinfer.net.links import Links, sendable_size

_LONGEST_RTT_MS = 10_000
_FEWEST_MBIT = 0.01
_NAP_SECONDS = 0.1
_STAMP = struct.Struct("<dq?")  # when the message arrives, its depth, and whether it is offline


@dataclass(frozen=True, kw_only=True)
class Network:
    """Every pair of parties is `rtt_ms` of round trip apart, and has `mbit` Mbit/s in each direction."""

    rtt_ms: float = 0.0
    mbit: float = math.inf

    def __post_init__(self) -> None:
        if not (isinstance(self.rtt_ms, Real) and 0 <= float(self.rtt_ms) <= _LONGEST_RTT_MS):
            raise ValueError(f"rtt_ms must be a number from 0 to {_LONGEST_RTT_MS}, not {self.rtt_ms!r}.")
        if not (isinstance(self.mbit, Real) and float(self.mbit) >= _FEWEST_MBIT):
            raise ValueError(f"mbit must be a number from {_FEWEST_MBIT} up, not {self.mbit!r}.")
        vars(self).update(rtt_ms=float(self.rtt_ms), mbit=float(self.mbit))  # NumPy's are not JSON values

    def seconds(self, size: float = 0, rounds: float = 0) -> float:
        """To send that many bytes over one link, in that many one-way messages in sequence."""
        return 8e-6 * size / self.mbit + rounds * self.rtt_ms / 2000


class ShapedLinks(Links):
    """Each message is stamped with the time at which the network would deliver it, and held back until then.

    All parties must share a machine, and so a clock. This counts the traffic, without the stamps.
    """

    def __init__(self, links: Links, network: Network, queues: "_Queues | None" = None) -> None:
        super().__init__(links.name)
        self._links, self._network, self._queues = links, network, queues or _Queues()

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        stamped = {peer: self._stamp(peer, tensor, offline) for peer, tensor in sends.items()}
        since = time.monotonic()
        messages = self._links.exchange(
            stamped, {peer: size + _STAMP.size for peer, size in receives.items()}
        )
        for peer, size in receives.items():
            arrival, depth, was_offline = _STAMP.unpack_from(memory_of(messages[peer]), size)
            self._sleep_until(arrival)
            self.meter.received(depth, was_offline, (now := time.monotonic()) - since)
            since = now
        return {peer: messages[peer][:size] for peer, size in receives.items()}

    def split(self, count: int, most_bytes: int) -> list[Links]:
        channels = self._links.split(count, most_bytes)
        return [ShapedLinks(channel, self._network, self._queues) for channel in channels]

    def interrupt(self) -> None:
        self._links.interrupt()

    def _sleep_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_SECONDS))
            if left > _NAP_SECONDS:
                self._links.exchange({}, {})  # raises if the links have been closed meanwhile

    def _stamp(self, peer: str, tensor: Tensor, offline: bool) -> Tensor:
        size = sendable_size(tensor)
        arrival = self._queues.join(peer, self._network.seconds(size)) + self._network.seconds(rounds=1)
        message = torch.empty(size + _STAMP.size, dtype=torch.uint8)
        memory = memory_of(message)
        memory[:size] = memory_of(tensor)
        _STAMP.pack_into(memory, size, arrival, self.meter.sending(size, offline), offline)
        return message


class _Queues:
    """Each link carries one message at a time, in the order in which they were sent."""

    def __init__(self) -> None:
        self._idle_from: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def join(self, peer: str, seconds: float) -> float:
        """When a message that takes so long will have left."""
        with self._lock:
            self._idle_from[peer] = max(self._idle_from[peer], time.monotonic()) + seconds
            return self._idle_from[peer]


def shape(links: Links, network: Network | None) -> Links:
    return links if network is None else ShapedLinks(links, network)
