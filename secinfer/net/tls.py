"""Links over mutual TLS 1.3. `secinfer.net.handshake` sets them up."""

import ctypes
import struct
import sys
from collections.abc import Mapping
from time import perf_counter

import torch
from torch import Tensor

from secinfer.errors import LinkError
from secinfer.net.links import Links, PeerLost, sendable_size, wrong_size
from secinfer.net.stream import Stream, Task, Tasks

HEADER = struct.Struct("<QI?")  # the payload's size, its depth, and whether it is offline

SILENCE_SECONDS = 3600.0
"""How long an exchange may make no progress. A client hears nothing while the servers run a whole model."""

_ADDRESS_SPACE = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")


def _memory_of(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which the caller must keep alive.

    Going through `Tensor.view` and `Tensor.numpy` instead makes a small swap take half as long again.
    """
    start = tensor.data_ptr()
    return _ADDRESS_SPACE[start : start + tensor.nbytes]


class TlsLinks(Links):
    """A send waits once the socket's buffers are full, until the peer asks for the message."""

    def __init__(self, name: str, streams: Mapping[str, Stream], silence: float = SILENCE_SECONDS) -> None:
        super().__init__(name)
        self._streams = streams
        self._silence = silence
        self._waiting_since = 0.0

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        received: dict[str, Tensor] = {}
        peers: dict[Task, str] = {}
        for peer, tensor in sends.items():
            size = sendable_size(tensor)
            header = HEADER.pack(size, self.meter.sending(size, offline), offline)
            peers[self._send(peer, header, tensor)] = peer
        for peer, size in receives.items():
            peers[self._receive(peer, size, received)] = peer

        self._waiting_since = perf_counter()
        tasks = Tasks(peers)
        while tasks.waiting:
            if not tasks.step(self._silence):
                silent = " and ".join(sorted({peers[task] for task in tasks.waiting}))
                raise LinkError(f"{silent} fell silent for {self._silence:g} s")
        return received

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()

    def _send(self, peer: str, header: bytes, tensor: Tensor) -> Task:
        try:
            yield from self._streams[peer].write(header, _memory_of(tensor))
        except OSError as error:
            raise PeerLost(f"the link to {peer} broke: {error}") from error

    def _receive(self, peer: str, expected: int, received: dict[str, Tensor]) -> Task:
        stream = self._streams[peer]
        header = memoryview(bytearray(HEADER.size))
        try:
            yield from stream.read_into(header)
            size, depth, offline = HEADER.unpack(header)
            if size != expected:
                raise wrong_size(peer, size, expected)
            received[peer] = message = torch.empty(size, dtype=torch.uint8, device="cpu")
            yield from stream.read_into(_memory_of(message))
        except OSError as error:
            raise PeerLost(f"the link to {peer} broke: {error}") from error
        now = perf_counter()
        self.meter.received(depth, offline, now - self._waiting_since)
        self._waiting_since = now
