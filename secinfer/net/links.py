"""All that a protocol knows of the network: one party's links to its peers, and their counters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from secinfer.errors import LinkError, ProtocolAbort


class PeerLost(LinkError):
    """A link broke. That is seldom the first thing to go wrong: the peer, or one of its peers, has failed."""


@dataclass(slots=True)
class Meter:
    """What one party's links have carried. Each list is indexed by `offline`: [online, offline].

    `depth` is a Lamport clock for each phase. A message carries its sender's clock plus one, and the
    receiver's clock rises to that, so the largest clock of all parties is the longest chain of messages.
    """

    bytes_sent: list[int] = field(default_factory=lambda: [0, 0])
    depth: list[int] = field(default_factory=lambda: [0, 0])
    offline_wait: float = 0.0

    def sending(self, size: int, offline: bool) -> int:
        """Count a message, and give the depth that it carries."""
        self.bytes_sent[offline] += size
        return self.depth[offline] + 1

    def received(self, depth: int, offline: bool, waited: float) -> None:
        if depth > self.depth[offline]:
            self.depth[offline] = depth
        if offline:
            self.offline_wait += waited

    def absorb(self, meters: Sequence["Meter"]) -> None:
        """Add the counters of channels that ran side by side, with clocks that started from these."""
        for phase in (False, True):
            self.bytes_sent[phase] += sum(meter.bytes_sent[phase] for meter in meters)
            self.depth[phase] = max(meter.depth[phase] for meter in meters)
        self.offline_wait += max(meter.offline_wait for meter in meters)


class Links(ABC):
    """One party's ordered, reliable links to all its peers. One thread uses them at a time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.meter = Meter()

    @abstractmethod
    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        """Send a contiguous CPU tensor to each peer in `sends`, and hear from each peer in `receives`.

        Everything progresses at once, so parties that swap large messages cannot deadlock. Each message
        arrives as a flat, 64-byte aligned uint8 tensor, and one that does not have the stated number of
        bytes raises ProtocolAbort. `offline` marks the messages sent as independent of the input.

        Both ends may hold the same memory, so neither may write to a message. After any error the
        links are fit only to be closed.
        """

    def split(self, count: int, most_bytes: int) -> list["Links"]:
        """Independent channels with their own meters, each for one thread. Every party must split alike.

        They and these links are never in use at the same time. A peer that gets more than `most_bytes`
        ahead of the channels causes ProtocolAbort.
        """
        raise NotImplementedError

    def interrupt(self) -> None:
        """Of a channel: make it and its fellows raise PeerLost. Any thread may call this."""
        raise NotImplementedError

    def send(self, peer: str, tensor: Tensor, *, offline: bool = False) -> None:
        self.exchange({peer: tensor}, {}, offline=offline)

    def receive(self, peer: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        message = self.exchange({}, {peer: math.prod(shape) * dtype.itemsize})[peer]
        return message.view(dtype).view(tuple(shape))

    def take_meter(self) -> Meter:
        """Give the counters, and start them again from zero."""
        meter, self.meter = self.meter, Meter()
        return meter


def sendable_size(tensor: Tensor) -> int:
    """The bytes in a tensor that is fit to be sent."""
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError("only contiguous CPU tensors can be sent")
    return tensor.nbytes


def wrong_size(peer: str, size: int, expected: int) -> ProtocolAbort:
    return ProtocolAbort(f"{peer} sent a message of {size} bytes where the protocol has {expected}")
