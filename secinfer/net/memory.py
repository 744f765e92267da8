"""Links between threads of one process. Tensors change hands without a copy."""

from collections.abc import Iterable, Mapping, Sequence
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

    def __init__(self, name: str, peers: Sequence[str], office: "_PostOffice", channel: int = 0) -> None:
        super().__init__(name)
        self._office = office
        self._outboxes = {peer: office.mailbox(name, peer, channel) for peer in peers}
        self._inboxes = {peer: office.mailbox(peer, name, channel) for peer in peers}

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        if self.name in self._office.closed:
            raise PeerLost("its links were closed")
        meter, heard = self.meter, {}
        for peer, tensor in sends.items():
            self._outboxes[peer].put((tensor, meter.sending(sendable_size(tensor), offline), offline))
        for peer, size in receives.items():
            began = perf_counter()
            if (message := self._inboxes[peer].get()) is None:
                self._inboxes[peer].put(None)  # for the next reader
                raise PeerLost(f"the link to {peer} was closed")
            tensor, depth, was_offline = message
            if tensor.nbytes != size:
                raise wrong_size(peer, tensor.nbytes, size)
            meter.received(depth, was_offline, perf_counter() - began)
            heard[peer] = _as_bytes(tensor)
        return heard

    def close(self) -> None:
        """End every link, and wake whoever waits on one. Any thread may call this."""
        self._office.close(self.name)

    def split(self, count: int, most_bytes: int) -> list[Links]:
        peers = list(self._inboxes)
        return [MemoryLinks(self.name, peers, self._office, number) for number in range(1, count + 1)]

    def interrupt(self) -> None:
        self.close()


class _PostOffice:
    def __init__(self) -> None:
        self.closed: set[str] = set()
        self._mailboxes: dict[tuple[str, str, int], Mailbox] = {}

    def mailbox(self, sender: str, receiver: str, channel: int) -> Mailbox:
        mailbox = self._mailboxes.setdefault((sender, receiver, channel), SimpleQueue())
        if sender in self.closed or receiver in self.closed:
            mailbox.put(None)
        return mailbox

    def close(self, party: str) -> None:
        self.closed.add(party)
        for (sender, receiver, _), mailbox in self._mailboxes.copy().items():
            if party in (sender, receiver):
                mailbox.put(None)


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
    parties, office = list(names), _PostOffice()
    return {name: MemoryLinks(name, [peer for peer in parties if peer != name], office) for name in parties}
