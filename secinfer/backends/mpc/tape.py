"""Keeps the dealer's messages, sample by sample, from the offline phase to the online one."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from secinfer.net.links import Links

_ALIGNMENT = 8  # the widest word


def tape_bytes(sizes: Sequence[int]) -> int:
    """The length of a tape that holds messages of those sizes."""
    return sum(size + -size % _ALIGNMENT for size in sizes)


def record(links: Links, dealer: str, sizes: Sequence[int], samples: int) -> list[Tensor]:
    """A tape for each sample. `sizes` gives a sample's part of each of the dealer's coming messages."""
    messages = []
    for size in sizes:
        messages.append(links.receive(dealer, (samples, size), torch.uint8))
        if padding := -size % _ALIGNMENT:
            messages.append(torch.zeros(samples, padding, dtype=torch.uint8))
    nothing = torch.empty(0, dtype=torch.uint8)
    return [torch.cat([nothing, *(message[at] for message in messages)]) for at in range(samples)]


class Replay(Links):
    """The party's links, but the dealer's messages come from the samples' tapes, as [samples, bytes]."""

    def __init__(self, links: Links, dealer: str, tapes: Tensor) -> None:
        super().__init__(links.name)
        self._links, self._dealer, self._tapes = links, dealer, tapes
        self._position = 0

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        if self._dealer not in receives:
            return self._links.exchange(sends, receives, offline=offline)
        live = {peer: size for peer, size in receives.items() if peer != self._dealer}
        size = receives[self._dealer] // len(self._tapes)
        recorded = self._tapes.narrow(1, self._position, size)
        self._position += tape_bytes([size])
        return {**self._links.exchange(sends, live, offline=offline), self._dealer: recorded}
