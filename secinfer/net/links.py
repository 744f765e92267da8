"""All that a protocol knows of the network: one party's links to its peers, and their counters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from secinfer.errors import LinkError, ProtocolAbort
from secinfer.net.meter import BEGIN, Meter
from secinfer.ops.profiler import Ranges


class PeerLost(LinkError):
    """A link broke. That is seldom the first thing to go wrong: the peer, or one of its peers, has failed."""


class Links(ABC):
    """One party's ordered, reliable links to all its peers. One thread uses them at a time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.meter = Meter(name)
        self.labels: Mapping[int, str] | None = None  # of the steps, while a profiler runs
        self._ranges = Ranges()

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

    def muster(self) -> None:  # noqa: B027
        """Wait until the party's other lanes, if it has any, have come this far too."""

    def send(self, peer: str, tensor: Tensor, *, offline: bool = False) -> None:
        self.exchange({peer: tensor}, {}, offline=offline)

    def receive(self, peer: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        message = self.exchange({}, {peer: math.prod(shape) * dtype.itemsize})[peer]
        return message.view(dtype).view(tuple(shape))

    @contextmanager
    def timed(self, labels: Mapping[int, str] | None) -> Iterator[None]:
        """Within this, the party's time and bytes are put down to the step that it last entered."""
        self.labels = labels
        self.enter(BEGIN)
        try:
            yield
        finally:
            self.meter.enter()
            if labels:
                self.labels = None
                self._ranges.switch(None)

    def enter(self, step: int) -> None:
        """Turn to that position in the plan, or to `BEGIN` or `END`."""
        self.meter.enter(step)
        if self.labels:
            self._ranges.switch(f"{self.name}: {self.labels[step]}")

    def sweep(self, samples: float) -> None:
        """Begin a pass over the plan that is worth so many samples, for a progress bar."""
        self.enter(BEGIN)
        self.meter.sweep(samples)

    def take_meter(self) -> Meter:
        """Give the counters, and start them again from zero."""
        meter, self.meter = self.meter, Meter(self.name)
        return meter


def sendable_size(tensor: Tensor) -> int:
    """The bytes in a tensor that is fit to be sent."""
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError("only contiguous CPU tensors can be sent")
    return tensor.nbytes


def wrong_size(peer: str, size: int, expected: int) -> ProtocolAbort:
    return ProtocolAbort(f"{peer} sent a message of {size} bytes where the protocol has {expected}")
