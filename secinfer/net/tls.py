"""Links over mutual TLS 1.3. `secinfer.net.handshake` sets them up."""

from collections.abc import Mapping
from time import perf_counter

from torch import Tensor

from secinfer.errors import ProtocolAbort
from secinfer.net import frames
from secinfer.net.channels import Channel, Switchboard
from secinfer.net.frames import Frame
from secinfer.net.links import Links, sendable_size, wrong_size
from secinfer.net.stream import Stream, Task, Tasks

SILENCE_SECONDS = 3600.0
"""How long an exchange may make no progress. A client hears nothing while the servers run a whole model."""


class TlsLinks(Links):
    """A send waits once the socket's buffers are full, until the peer asks for the message."""

    def __init__(self, name: str, streams: Mapping[str, Stream], silence: float = SILENCE_SECONDS) -> None:
        super().__init__(name)
        self._streams = streams
        self._silence = silence
        self._waiting_since = 0.0
        self._switchboard: Switchboard | None = None

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        received: dict[str, Tensor] = {}
        peers: dict[Task, str] = {}
        for peer, tensor in sends.items():
            frame = Frame(0, self.meter.sending(sendable_size(tensor), offline), offline, tensor)
            peers[frames.write(self._streams[peer], peer, frame)] = peer
        for peer, size in receives.items():
            peers[self._receive(peer, size, received)] = peer

        self._waiting_since = perf_counter()
        tasks = Tasks(peers)
        while tasks.waiting:
            if not tasks.step(self._silence):
                raise frames.silent((peers[task] for task in tasks.waiting), self._silence)
        self.meter.waited += perf_counter() - self._waiting_since  # for its own messages to leave
        return received

    def split(self, count: int, most_bytes: int) -> list[Links]:
        self._switchboard = self._switchboard or Switchboard(self._streams, self._silence)
        self._switchboard.allow(count, most_bytes)
        return [Channel(self.name, self._switchboard, number) for number in range(1, count + 1)]

    def close(self) -> None:
        if self._switchboard:
            self._switchboard.close()
        for stream in self._streams.values():
            stream.close()

    def _receive(self, peer: str, expected: int, received: dict[str, Tensor]) -> Task:
        def admit(channel: int, size: int) -> None:
            if channel:
                raise ProtocolAbort(f"{peer} sent a message on a channel that is not in use")
            if size != expected:
                raise wrong_size(peer, size, expected)

        def deliver(frame: Frame) -> None:
            received[peer], now = frame.payload, perf_counter()
            self.meter.received(frame.depth, frame.offline, now - self._waiting_since)
            self._waiting_since = now

        return frames.read(self._streams[peer], peer, admit, deliver)
