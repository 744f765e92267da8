"""One party's links in a conversation between hosts, and a thread that notices when a peer is lost.

Each pair of parties has two connections. The protocol has the data one to itself. The control one carries
short notes and a heartbeat, which goes on however long a party computes, or leaves its data unread.
"""

import struct
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

from secinfer.errors import LinkError, ProtocolAbort, SecinferError
from secinfer.net.bell import Bell
from secinfer.net.door import Finding
from secinfer.net.links import PeerLost
from secinfer.net.stream import Stream, Task, Tasks
from secinfer.net.tls import TlsLinks

HEARTBEAT_SECONDS = 1.0
LOST_SECONDS = 7.0  # without a heartbeat
CAUSE_SECONDS = 1.0  # how long a broken data connection waits for news of what broke it
LONGEST_NOTE = 1 << 20  # bytes
MOST_NOTES = 8  # from one peer and unread, or for one peer and unsent

Purpose: TypeAlias = Literal["control", "data"]
PURPOSES: tuple[Purpose, ...] = ("control", "data")

_HEADER = struct.Struct("<BI")  # a frame's kind and length
NOTE, HEARTBEAT, FAREWELL = range(3)


def frame(note: bytes, kind: int = NOTE) -> bytes:
    return _HEADER.pack(kind, len(note)) + note


def read_frame(stream: Stream, longest: int) -> Finding[tuple[int, bytes]]:
    yield from stream.read_into(header := memoryview(bytearray(_HEADER.size)))
    kind, size = _HEADER.unpack(header)
    if size > longest:
        raise ConnectionError(f"it announced {size} bytes where the limit is {longest}")
    yield from stream.read_into(note := memoryview(bytearray(size)))
    return kind, bytes(note)


class Farewell(LinkError):
    """A peer has ended the conversation, with that note."""

    def __init__(self, peer: str, note: bytes) -> None:
        super().__init__(f"{peer} ended the conversation")
        self.peer, self.note = peer, note


class _Control:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.heard = stream, time.monotonic()
        self.inbox: deque[bytes] = deque()
        self.outbox: deque[bytes] = deque()


@dataclass
class _FirstData:
    peer: str
    seconds: float
    reads_before: int
    waited: float = 0.0


class Watch:
    """The first failure breaks off `links`, and wakes whoever waits here. Any thread may `add` and `fail`."""

    def __init__(self, name: str, silence: float) -> None:
        self._controls: dict[str, _Control] = {}
        self._data: dict[str, Stream] = {}
        self._silence = silence
        self.links = TlsLinks(name, self._data, silence)
        self.failure: SecinferError | None = None
        self._changed = threading.Condition()  # also guards the control streams and their tasks
        self._farewell: bytes | None = None  # its frame, once this is closed
        self._first_data: _FirstData | None = None
        self._bell = Bell()
        self._tasks = Tasks([self._bell.listen()])
        self._thread = threading.Thread(target=self._run, name=f"secinfer-{name}-watch", daemon=True)
        self._thread.start()

    def add(self, peer: str, purpose: Purpose, stream: Stream) -> None:
        """Take over a connection, or raise ConnectionError."""
        with self._changed:
            if self._farewell:
                if purpose == "control":  # a latecomer hears the cause too
                    Tasks([stream.write(self._farewell)])
                raise ConnectionError("the conversation has ended")
            if peer in (self._data if purpose == "data" else self._controls):
                raise ConnectionError("the conversation has that connection already")
            if purpose == "data":
                self._data[peer] = stream
                if self.failure:
                    stream.interrupt()
            else:
                self._controls[peer] = control = _Control(stream)
                self._tasks.advance(self._listen(peer, control))
                self._bell.ring()
            self._changed.notify_all()

    def await_peers(self, peers: Iterable[str], seconds: float) -> None:
        def missing() -> list[str]:
            return [peer for peer in peers if peer not in self._data or peer not in self._controls]

        with self._changed:
            if not self._changed.wait_for(lambda: self.failure or not missing(), seconds):
                raise LinkError(f"{' and '.join(missing())} did not connect within {seconds:g} s")
            self.check()

    def tell(self, peers: Iterable[str], note: bytes) -> None:
        with self._changed:
            self.check()
            for peer in peers:
                self._post(peer, frame(note))

    def hear(self, peer: str) -> bytes:
        with self._changed:
            inbox = self._controls[peer].inbox
            if not self._changed.wait_for(lambda: inbox or self.failure, self._silence):
                raise LinkError(f"{peer} sent nothing but heartbeats for {self._silence:g} s")
            if not inbox:
                self.check()
            return inbox.popleft()

    def expect_data(self, peer: str, seconds: float) -> None:
        """Fail if `links` waits that long for the peer before any more data has come from anybody."""
        with self._changed:
            self._first_data = _FirstData(peer, seconds, self._data_reads())

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def is_sound(self) -> bool:
        """Whether nothing has failed, and no heartbeat is even late."""
        with self._changed:
            return not (self.failure or self._quiet_since(time.monotonic() - 2.5 * HEARTBEAT_SECONDS))

    def fail(self, failure: SecinferError) -> None:
        with self._changed:
            if not self.failure:
                self.failure = failure
                for stream in self._data.values():
                    stream.interrupt()
                self._bell.ring()
                self._changed.notify_all()

    def cause(self, error: BaseException) -> BaseException:
        """What is behind an error of the party's own work."""
        if not isinstance(error, PeerLost):
            return error
        with self._changed:
            return self._changed.wait_for(lambda: self.failure, CAUSE_SECONDS) or error

    def close(self, farewell: bytes) -> None:
        """Leave a note with every peer that can be reached without waiting."""
        with self._changed:
            if self._farewell:
                return
            self._farewell = frame(farewell, FAREWELL)
            for peer in self._controls:
                self._post(peer, self._farewell)
            self.fail(LinkError("the conversation was closed"))
        if threading.current_thread() is not self._thread:  # the garbage collector may run there
            self._thread.join()
        for control in self._controls.values():
            control.stream.interrupt()  # a forked child may have the socket open too
            control.stream.close()
        self.links.close()
        self._bell.close()

    def _run(self) -> None:
        next_beat = time.monotonic() + HEARTBEAT_SECONDS
        while not self.failure:
            with self._changed:
                began, poller = time.monotonic(), self._tasks.poller()
                until = min([next_beat, *(x.heard + LOST_SECONDS for x in self._controls.values())])
            ready = poller.poll(max(0, until - began) * 1000)
            with self._changed:
                if self.failure:
                    break
                self._tasks.resume(ready)
                # Counted to before the poll, so that a pause of this process is not laid on the peers.
                if lost := self._quiet_since(began - LOST_SECONDS):
                    self.fail(LinkError(f"{' and '.join(lost)} gave no sign of life for {LOST_SECONDS:g} s"))
                elif time.monotonic() >= next_beat:
                    next_beat = time.monotonic() + HEARTBEAT_SECONDS
                    for peer in (peer for peer, control in self._controls.items() if not control.outbox):
                        self._post(peer, frame(b"", HEARTBEAT))
                    self._count_wait()

    def _count_wait(self) -> None:
        if (first := self._first_data) and self._data_reads() == first.reads_before:
            stream = self._data[first.peer]
            first.waited += HEARTBEAT_SECONDS * (stream.reads_begun > stream.reads_ended)
            if first.waited > first.seconds:
                self.fail(LinkError(f"{first.peer} sent no data within {first.seconds:g} s of its request"))

    def _data_reads(self) -> int:
        return sum(stream.reads_ended for stream in self._data.values())

    def _quiet_since(self, moment: float) -> list[str]:
        return [peer for peer, control in self._controls.items() if control.heard < moment]

    def _listen(self, peer: str, control: _Control) -> Task:
        try:
            while not self.failure:
                kind, note = yield from read_frame(control.stream, LONGEST_NOTE)
                control.heard = time.monotonic()
                if kind == FAREWELL:
                    self.fail(Farewell(peer, note))
                elif kind == NOTE and len(control.inbox) == MOST_NOTES:
                    self.fail(ProtocolAbort(f"{peer} sent more than {MOST_NOTES} notes ahead of their turn"))
                elif kind == NOTE:
                    control.inbox.append(note)
                    self._changed.notify_all()
        except OSError as error:
            self.fail(LinkError(f"the link to {peer} broke: {error}"))

    def _post(self, peer: str, message: bytes) -> None:
        control = self._controls[peer]
        control.outbox.append(message)
        if len(control.outbox) > MOST_NOTES:
            self.fail(ProtocolAbort(f"{peer} left more than {MOST_NOTES} notes unread"))
        elif len(control.outbox) == 1:
            self._tasks.advance(self._send(control))
            if control.outbox:
                self._bell.ring()

    def _send(self, control: _Control) -> Task:
        with suppress(OSError):  # `_listen` finds that too, after any farewell
            while control.outbox:
                yield from control.stream.write(control.outbox[0])
                control.outbox.popleft()
