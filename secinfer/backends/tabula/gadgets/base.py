"""A gadget works on contiguous tensors of additive shares, with `size` elements for each sample.

Online, a party sends nothing but its share of a value under a mask that serves once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from secinfer.backends.base import Material
from secinfer.backends.pieces import even_pieces
from secinfer.backends.tabula.pair import Alone
from secinfer.net.links import Links
from secinfer.ops.devices import CPU, placed
from secinfer.ops.tables import add_packed, pack_bits

# What is made at once: it bounds the offline phase's working memory, and each part costs its own rounds.
PART_TRANSFERS = 1 << 18
PART_BYTES = 1 << 23
_TRANSFER_BYTES, _DEALT_BYTES = 160, 24  # of keys, pads and temporaries, for each transfer
_COPIES = 6  # of a part's material, while it is made
_WORTH_A_CALL = 1 << 17  # bytes, which take about as long to copy

Exchange: TypeAlias = list[tuple[int, int]]
"""The tensors in one message: each one's elements for a sample, and their bits."""


class Field(NamedTuple):
    """One element's part of a tensor of material."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    xor: bool = False  # how it is shared, if not by a sum

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Gadget(ABC):
    size: int

    @abstractmethod
    def fields(self) -> dict[str, Field]: ...

    @abstractmethod
    def transfers(self) -> int:
        """About how many one element takes, each way."""

    @abstractmethod
    def generate(self, pair: Alone, count: int) -> Material:
        """This party's shares of the fields of that many elements."""

    @abstractmethod
    def exchanges(self) -> list[Exchange]:
        """What each party sends online, apart from the inner gadgets."""

    @abstractmethod
    def __call__(self, party: "Party", *values: Tensor) -> Tensor:
        """Draw the material, and use it up on this party's shares."""

    def inner(self) -> list["Gadget"]:
        """Those that it calls, in order."""
        return []

    @property
    def element_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields().values())

    def working_bytes(self, count: int, *, alone: bool) -> int:
        """About what all parties need to make a part of that many elements, or a dealer `alone`."""
        transfers = min(count * self.transfers(), PART_TRANSFERS)
        return transfers * (_DEALT_BYTES if alone else _TRANSFER_BYTES) + _COPIES * count * self.element_bytes

    def parts(self, samples: int) -> list[int]:
        """The elements in each."""
        most = min(PART_TRANSFERS // self.transfers(), PART_BYTES // self.element_bytes)
        return even_pieces(samples * self.size, max(1, most))

    def make(self, samples: int, generate: Callable[[int], Material]) -> Material:
        """The material for that many samples, a part at a time."""
        parts = self.parts(samples)
        if len(parts) == 1:
            return {name: x.contiguous() for name, x in generate(parts[0]).items()}
        whole = {
            name: torch.empty(samples * self.size, *field.shape, dtype=field.dtype)
            for name, field in self.fields().items()
        }
        for end, count in zip(accumulate(parts), parts, strict=True):
            for name, x in generate(count).items():
                whole[name][end - count : end] = x
        return whole


class Drawn:
    """A batch's material for a gadget or a layer. Each field is in one piece, or in one for each sample."""

    def __init__(self, pieces: Mapping[str, Sequence[Tensor]], device: torch.device) -> None:
        self._pieces, self._device = pieces, device

    def __getitem__(self, name: str) -> Tensor:
        return placed(_joined(self._pieces[name]), self._device)

    def read(self, opened: Tensor, kernel: Callable[[Tensor, Tensor], Sequence[Tensor]]) -> list[Tensor]:
        """Run a kernel on the indices and the tables. It reads too little of large ones to join them."""
        tables = self._pieces["table"]
        if len(tables) == 1 or tables[0].nbytes < _WORTH_A_CALL:
            return [*kernel(opened, self["table"])]
        indices = opened.view(len(tables), -1).unbind()
        results = map(kernel, indices, (placed(table, self._device) for table in tables))
        return [*map(torch.cat, zip(*results, strict=True))]


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat([*pieces])


class Party:
    """One side of one online run. `one` is true for the server, whose shares take in public constants."""

    def __init__(self, links: Links, peer: str, one: bool, draw: Callable[[Gadget], Drawn]) -> None:
        self.links, self.peer, self.one, self.draw = links, peer, one, draw
        self.residues: list[Tensor] = []  # equal at both parties for just the samples that are in range

    def open(self, *shares: tuple[Tensor, int]) -> list[Tensor]:
        """Both parties learn each masked value modulo 2^bits, and nothing of its higher bits."""
        message = _joined(packed := [pack_bits(x, bits) for x, bits in shares])
        heard = self.links.exchange({self.peer: placed(message, CPU)}, {self.peer: message.nbytes})
        received = placed(heard[self.peer], message.device)
        parts = [received] if len(packed) == 1 else received.split([len(part) for part in packed])
        return [add_packed(x, part, bits) for (x, bits), part in zip(shares, parts, strict=True)]
