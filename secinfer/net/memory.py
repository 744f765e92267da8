"""Links between threads of one process. Tensors change hands without a copy."""

from collections.abc import Iterable, Mapping
from queue import SimpleQueue
from time import perf_counter
from typing import TypeAlias

import torch
from torch import Tensor

from secinfer.net.links import Links, PeerLost, sendable_size, wrong_size

ALIGNMENT = 64

Mailbox: TypeAlias = SimpleQueue[tuple[Tensor, int, bool] | None]
"""Messages with their depth and whether they are offline. None ends the link."""


class MemoryLinks(Links):
    """A send never waits, so a party that only sends may run ahead of its peers without limit."""

    def __init__(self, name: str, outboxes: dict[str, Mailbox], inboxes: dict[str, Mailbox]) -> None:
        super().__init__(name)
        self._outboxes = outboxes
        self._inboxes = inboxes
        self._closed = False

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        if self._closed:
            raise PeerLost("its links were closed")
        for peer, tensor in sends.items():
            depth = self.meter.sending(sendable_size(tensor), offline)
            self._outboxes[peer].put((tensor, depth, offline))
        return {peer: self._take(peer, size) for peer, size in receives.items()}

    def close(self) -> None:
        """End every link, and wake whoever waits on one. Any thread may call this."""
        self._closed = True
        for mailbox in (*self._outboxes.values(), *self._inboxes.values()):
            mailbox.put(None)

    def _take(self, peer: str, size: int) -> Tensor:
        began = perf_counter()
        message = self._inboxes[peer].get()
        if message is None:
            self._inboxes[peer].put(None)  # for the next reader
            raise PeerLost(f"the link to {peer} was closed")
        tensor, depth, offline = message
        if tensor.nbytes != size:
            raise wrong_size(peer, tensor.nbytes, size)
        self.meter.received(depth, offline, perf_counter() - began)
        return _as_bytes(tensor)


def _as_bytes(tensor: Tensor) -> Tensor:
    """A contiguous tensor as flat, aligned bytes."""
    # Each torch call lets go of the GIL, and may cost a hand-over, so make only those that are needed.
    if tensor.stride() != (1,):
        tensor = tensor.as_strided((tensor.numel(),), (1,))
    if tensor.dtype is not torch.uint8:
        tensor = tensor.view(torch.uint8)
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def connect(names: Iterable[str]) -> dict[str, MemoryLinks]:
    """Link each of the named parties to every other."""
    parties = list(names)
    outboxes: dict[str, dict[str, Mailbox]] = {
        name: {peer: SimpleQueue() for peer in parties if peer != name} for name in parties
    }
    return {
        name: MemoryLinks(name, outboxes[name], {peer: outboxes[peer][name] for peer in outboxes[name]})
        for name in parties
    }
