"""One TLS connection that never blocks, and the loop that moves several of them along together.

TLS runs on memory buffers and the socket is driven from here. So a large message costs one system call
for many records, where `ssl.SSLSocket` makes one for each record that it writes and two for each read.
"""

import select
import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias

CHUNK = 1 << 18  # bytes a system call; small enough for OpenSSL's copies to stay in the L2 cache
BROKEN = select.POLLERR | select.POLLHUP | select.POLLNVAL

Task: TypeAlias = Iterator[tuple[int, int]]
"""Work that yields a file descriptor and a poll event each time that it has to wait."""


class Stream:
    """The methods that give a Task raise OSError, of which ssl.SSLError is a kind, if the link breaks."""

    def __init__(self, connection: socket.socket, context: ssl.SSLContext, *, server_side: bool) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._readable = (connection.fileno(), select.POLLIN)
        self._writable = (connection.fileno(), select.POLLOUT)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server_side)
        self._scratch = memoryview(bytearray(CHUNK))
        self.reads_begun = self.reads_ended = 0

    @property
    def peer_certificate(self) -> bytes | None:
        return self._tls.getpeercert(binary_form=True)

    def handshake(self) -> Task:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError:
                with suppress(OSError):
                    self._socket.send(self._outgoing.read())  # the alert that tells the peer why
                raise
            yield from self._flush()
            yield from self._fill()
        yield from self._flush()

    def write(self, header: bytes, payload: bytes | memoryview = b"") -> Task:
        """Send both. The header shares its record and its system call with the start of the payload."""
        first = CHUNK - len(header)
        self._tls.write(header + payload[:first])
        yield from self._flush()
        for start in range(first, len(payload), CHUNK):
            self._tls.write(payload[start : start + CHUNK])
            yield from self._flush()

    def read_into(self, buffer: memoryview) -> Task:
        read = self._tls.read
        self.reads_begun += 1
        # Asking first spares an exception in the usual case, where nothing has come yet.
        if buffer and not (self._tls.pending() or self._incoming.pending):
            yield from self._fill()
        while buffer:
            try:
                # Given a buffer, `read` returns a count, which its type stub does not say.
                count: int = read(CHUNK, buffer)  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                yield from self._fill()
                continue
            if not count:
                raise ConnectionError("closed by the peer")
            buffer = buffer[count:]
        self.reads_ended += 1

    def interrupt(self) -> None:
        """Break the connection, and wake whoever waits on it. Any thread may call this."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> Task:
        unsent = memoryview(self._outgoing.read())
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                yield self._writable

    def _fill(self) -> Task:
        while True:
            yield self._readable
            try:
                count = self._socket.recv_into(self._scratch)
            except BlockingIOError:
                continue
            if not count:
                raise ConnectionError("closed by the peer")
            self._incoming.write(self._scratch[:count])
            return


class Tasks:
    """Unfinished tasks, oldest first, each with what it waits for."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self.waiting: dict[Task, tuple[int, int]] = {}
        for task in tasks:
            self.advance(task)

    def advance(self, task: Task) -> None:
        """Run a task, new or not, until it has to wait."""
        if need := next(task, None):
            self.waiting[task] = need
        else:
            self.waiting.pop(task, None)

    def step(self, seconds: float) -> bool:
        """Wait for tasks that can go on, and advance them. False if none could in that time."""
        return self.resume(self.poller().poll(seconds * 1000))

    def poller(self) -> "select.poll":
        wanted: dict[int, int] = {}
        poller = select.poll()
        for descriptor, event in self.waiting.values():
            wanted[descriptor] = events = wanted.get(descriptor, 0) | event
            poller.register(descriptor, events)
        return poller

    def resume(self, events: Iterable[tuple[int, int]]) -> bool:
        ready = dict(events)
        for task, (descriptor, event) in list(self.waiting.items()):
            # One task may have dropped another from `waiting`.
            if ready.get(descriptor, 0) & (event | BROKEN) and task in self.waiting:
                self.advance(task)
        return bool(ready)
