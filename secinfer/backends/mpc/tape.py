"""Keeps the dealer's messages, sample by sample, from the offline phase to the online one."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from secinfer.net.links import Links


def record(links: Links, dealer: str, sizes: Sequence[int], samples: int) -> list[Tensor]:
    """A tape for each sample. `sizes` gives a sample's part of each of the dealer's coming messages."""
    tapes, position = [torch.empty(sum(sizes), dtype=torch.uint8) for _ in range(samples)], 0
    for size in sizes:
        for tape, part in zip(tapes, links.receive(dealer, (samples, size), torch.uint8), strict=True):
            tape[position : position + size] = part
        position += size
    return tapes


class Replay(Links):
    """The party's links, but the dealer's messages come from the samples' tapes."""

    def __init__(self, links: Links, dealer: str, tapes: Sequence[Tensor]) -> None:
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
        recorded = torch.cat([tape.narrow(0, self._position, size) for tape in self._tapes])
        self._position += size
        return {**self._links.exchange(sends, live, offline=offline), self._dealer: recorded}
