"""Where a circuit's tables are: all in one tensor, or passing from the garbler to the evaluator in parts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Circuit, Layer
from secinfer.backends.pieces import even_pieces
from secinfer.net.links import Links
from secinfer.net.meter import END
from secinfer.ops.devices import CPU, placed
from secinfer.ops.garbling import TABLE_TILE

_PART_BYTES = 4 << 20
PARTS_AHEAD = 4
STREAM_BYTES = _PART_BYTES * PARTS_AHEAD
"""The most that is ever on its way."""
RECEIPT_BYTES = 1


def part_starts(layer: Layer) -> range:
    """The first tile of each part that travels."""
    return range(0, layer.tiles, max(1, _PART_BYTES // layer.tile_bytes)) if layer.tile_bytes else range(0)


def bundles(circuit: Circuit, samples: int) -> list[int]:
    """How many whole circuits travel in each part. There are none unless a part would hold several."""
    most = min(samples, _PART_BYTES // circuit.table_bytes) if circuit.table_bytes else 0
    return even_pieces(samples, most) if most > 1 else []


class Tables(ABC):
    @abstractmethod
    def parts(self, layer: Layer) -> Iterator[tuple[int, Tensor]]:
        """Each part's first element and its table, which is done with when the next is asked for."""


class StoredTables(Tables):
    def __init__(self, data: Tensor) -> None:
        self.data = data

    @staticmethod
    def empty(circuit: Circuit) -> "StoredTables":
        return StoredTables(torch.empty(circuit.table_bytes, dtype=torch.uint8, device=circuit.device))

    def parts(self, layer: Layer) -> Iterator[tuple[int, Tensor]]:
        table = self.data.narrow(0, layer.first_byte, layer.tiles * layer.tile_bytes)
        yield 0, table.view(torch.int64).view(layer.table_shape(layer.tiles))


class _Stream(Tables):
    """The evaluator sends a receipt for each part, so that the garbler cannot run far ahead."""

    def __init__(self, links: Links, peer: str, device: torch.device) -> None:
        self._links, self._peer, self._device = links, peer, device

    @abstractmethod
    def _part(self, shape: tuple[int, ...]) -> Iterator[Tensor]: ...

    def parts(self, layer: Layer) -> Iterator[tuple[int, Tensor]]:
        if not layer.tile_bytes:
            yield 0, torch.empty(layer.table_shape(layer.tiles), dtype=torch.int64, device=self._device)
            return
        for tile in (starts := part_starts(layer)):
            for table in self._part(layer.table_shape(min(starts.step, layer.tiles - tile))):
                yield tile * TABLE_TILE, table

    def bundled(self, circuit: Circuit, samples: int) -> Iterator[Tables]:
        """Each sample's tables, which are done with when the next are asked for."""
        for count in bundles(circuit, samples):
            for part in self._part((count, circuit.table_bytes // torch.int64.itemsize)):
                yield from map(StoredTables, part.view(torch.uint8).unbind())
                self._links.enter(END)


_RECEIPT = torch.zeros(RECEIPT_BYTES, dtype=torch.uint8)


class OutgoingTables(_Stream):
    _unanswered = 0

    def finish(self) -> None:
        self._wait_until(unanswered=0)

    def _part(self, shape: tuple[int, ...]) -> Iterator[Tensor]:
        self._wait_until(unanswered=PARTS_AHEAD - 1)
        yield (table := torch.empty(shape, dtype=torch.int64, device=self._device))
        self._links.send(self._peer, placed(table, CPU), offline=True)
        self._unanswered += 1

    def _wait_until(self, unanswered: int) -> None:
        while self._unanswered > unanswered:
            self._links.exchange({}, {self._peer: RECEIPT_BYTES})
            self._unanswered -= 1


class IncomingTables(_Stream):
    def _part(self, shape: tuple[int, ...]) -> Iterator[Tensor]:
        yield placed(self._links.receive(self._peer, shape, torch.int64), self._device)
        self._links.send(self._peer, _RECEIPT, offline=True)
