"""Several threads' channels over one set of TLS connections.

There is no thread in the background. One of those that wait moves everybody's messages, and hands that duty
on when its own are done. A connection is read only while some thread waits for a message from that peer.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter

from torch import Tensor

from secinfer.errors import ProtocolAbort
from secinfer.net import frames
from secinfer.net.bell import Bell
from secinfer.net.frames import Frame
from secinfer.net.links import Links, PeerLost, sendable_size, wrong_size
from secinfer.net.stream import Stream, Task, Tasks

_FRAME_BYTES = 256  # what a waiting frame costs besides its payload


@dataclass(eq=False)
class _Exchange:
    channel: int
    unsent: set[str]
    unheard: set[str]
    changed: threading.Condition  # its own, or each message would wake every thread
    heard: dict[str, Frame] = field(default_factory=dict)

    @property
    def silent(self) -> set[str]:
        return self.unsent | self.unheard


class Switchboard:
    def __init__(self, streams: Mapping[str, Stream], silence: float) -> None:
        self._streams, self._silence = streams, silence
        self._count = self._most_bytes = 0
        self._lock = threading.RLock()
        self._failure: BaseException | None = None
        self._pumping = False
        self._exchanges: dict[int, _Exchange] = {}
        self._outgoing: dict[str, deque[tuple[_Exchange, Frame]]] = {peer: deque() for peer in streams}
        self._early: dict[tuple[str, int], deque[Frame]] = defaultdict(deque)
        self._early_bytes = dict.fromkeys(streams, 0)
        self._tasks = Tasks()
        self._writers: dict[str, Task] = {}
        self._readers: dict[str, Task] = {}
        self._bell = Bell()
        self._tasks.advance(self._bell.listen())

    def allow(self, count: int, most_bytes: int) -> None:
        self._count, self._most_bytes = max(self._count, count), max(self._most_bytes, most_bytes)

    def exchange(self, channel: int, sends: Mapping[str, Frame], receives: set[str]) -> dict[str, Frame]:
        exchange = _Exchange(channel, set(sends), receives, threading.Condition(self._lock))
        try:
            with self._lock:
                if not self._failure:
                    self._post(exchange, sends)
                exchange.changed.wait_for(lambda: self._failure or not (exchange.silent and self._pumping))
                if self._failure:
                    raise self._failure
                if not exchange.silent:
                    return exchange.heard
                self._pumping = True
            self._pump(exchange)
        except BaseException as error:
            self.fail(error)
            raise
        return exchange.heard

    def fail(self, error: BaseException) -> None:
        """Make every exchange raise, now and from now on."""
        with self._lock:
            self._failure = self._failure or error
            for exchange in self._exchanges.values():
                exchange.changed.notify()
            self._bell.ring()

    def close(self) -> None:
        """It takes no lock, since a forked child calls it too."""
        self._bell.close()

    def _post(self, exchange: _Exchange, sends: Mapping[str, Frame]) -> None:
        self._exchanges[exchange.channel] = exchange
        for peer, frame in sends.items():
            self._outgoing[peer].append((exchange, frame))
        for peer in list(exchange.unheard):
            self._hand_over(peer, exchange.channel)
        if self._pumping and exchange.silent:
            self._bell.ring()

    def _pump(self, own: _Exchange) -> None:
        while True:
            for peer in self._streams:
                if self._outgoing[peer] and self._writers.get(peer) not in self._tasks.waiting:
                    self._writers[peer] = self._write(peer)
                    self._tasks.advance(self._writers[peer])
                if self._readers.get(peer) not in self._tasks.waiting and self._awaited(peer):
                    self._readers[peer] = self._read(peer)
                    self._tasks.advance(self._readers[peer])
            with self._lock:
                if self._failure:
                    raise self._failure
                if not own.silent:
                    self._pumping = False
                    if heir := next((other for other in self._exchanges.values() if other.silent), None):
                        heir.changed.notify()
                    return
            if not self._tasks.step(self._silence):
                raise frames.silent(own.silent, self._silence)

    def _write(self, peer: str) -> Task:
        while self._outgoing[peer]:
            exchange, frame = self._outgoing[peer].popleft()
            yield from frames.write(self._streams[peer], peer, frame)
            with self._lock:
                exchange.unsent.remove(peer)
                self._wake(exchange)

    def _read(self, peer: str) -> Task:
        def admit(channel: int, size: int) -> None:
            with self._lock:
                self._early_bytes[peer] += size + _FRAME_BYTES
                if not 1 <= channel <= self._count or self._early_bytes[peer] > self._most_bytes:
                    raise ProtocolAbort(f"{peer} sent too much, or on a channel that is not in use")

        def deliver(frame: Frame) -> None:
            with self._lock:
                self._early[peer, frame.channel].append(frame)
                self._hand_over(peer, frame.channel)

        while self._awaited(peer):
            yield from frames.read(self._streams[peer], peer, admit, deliver)

    def _awaited(self, peer: str) -> bool:
        with self._lock:
            return any(peer in exchange.unheard for exchange in self._exchanges.values())

    def _hand_over(self, peer: str, channel: int) -> None:
        exchange, early = self._exchanges.get(channel), self._early[peer, channel]
        if exchange and early and peer in exchange.unheard:
            exchange.heard[peer] = frame = early.popleft()
            exchange.unheard.remove(peer)
            self._early_bytes[peer] -= frame.payload.nbytes + _FRAME_BYTES
            self._wake(exchange)

    def _wake(self, exchange: _Exchange) -> None:
        if not exchange.silent:
            exchange.changed.notify()


class Channel(Links):
    def __init__(self, name: str, switchboard: Switchboard, number: int) -> None:
        super().__init__(name)
        self._switchboard, self._number = switchboard, number

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        outgoing = {
            peer: Frame(self._number, self.meter.sending(sendable_size(tensor), offline), offline, tensor)
            for peer, tensor in sends.items()
        }
        since = perf_counter()
        heard = self._switchboard.exchange(self._number, outgoing, set(receives))
        for peer, frame in heard.items():
            if frame.payload.nbytes != receives[peer]:
                raise wrong_size(peer, frame.payload.nbytes, receives[peer])
            self.meter.received(frame.depth, frame.offline, (now := perf_counter()) - since)
            since = now
        return {peer: frame.payload for peer, frame in heard.items()}

    def interrupt(self) -> None:
        self._switchboard.fail(PeerLost("its links were closed"))
