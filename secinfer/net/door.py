"""The two ends of one TLS connection being made, with each pinned to the other's certificate."""

import errno
import os
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from secinfer.net.identity import Identity
from secinfer.net.stream import Stream, Task, Tasks

MOST_STRANGERS = 128  # callers that have not yet been let in; one more pushes out the oldest

# In TLS 1.3 the caller's handshake ends before its certificate is checked, so acceptance is said aloud.
WELCOME = b"\x01"

Found = TypeVar("Found")
Finding: TypeAlias = Generator[tuple[int, int], None, Found]
"""A `Task` that ends with a value."""


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen_at(address: Address) -> socket.socket:
    """A socket on that address alone."""
    family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    return socket.create_server(place, family=family, backlog=4 * MOST_STRANGERS)


def dial(address: Address, context: ssl.SSLContext, certificate: str) -> Finding[Stream]:
    """Raises OSError unless the holder of that certificate answers, and accepts ours."""
    stream = Stream((yield from _reach(address)), context, server_side=False)
    try:
        yield from stream.handshake()
        if stream.peer_certificate != ssl.PEM_cert_to_DER_cert(certificate):
            raise ssl.SSLCertVerificationError("it presented another certificate")
        yield from stream.read_into(memoryview(bytearray(len(WELCOME))))
    except BaseException:
        stream.close()
        raise
    return stream


def _reach(address: Address) -> Finding[socket.socket]:
    error = errno.EADDRNOTAVAIL
    for family, kind, _, _, place in (yield from _look_up(address)):
        with socket.socket(family, kind) as connection:
            connection.setblocking(False)
            if (error := connection.connect_ex(place)) == errno.EINPROGRESS:
                yield connection.fileno(), select.POLLOUT
                error = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if not error:
                return socket.socket(fileno=connection.detach())
    raise OSError(error, os.strerror(error))


def _look_up(address: Address) -> Finding[list[Any]]:
    """In a thread, since a resolver that is cut off keeps its caller for longer than any deadline here."""
    places: Future[list[Any]] = Future()
    ear, bell = socket.socketpair()

    def look() -> None:
        try:
            places.set_result(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        except OSError as error:
            places.set_exception(error)
        with bell, suppress(OSError):
            bell.send(b"\0")

    (thread := threading.Thread(target=look, name="secinfer-resolver", daemon=True)).start()
    with ear:
        yield ear.fileno(), select.POLLIN
        thread.join()
    return places.result()


class _Stranger(NamedTuple):
    task: Task
    origin: str
    since: float


class Door:
    """Answers callers as tasks, so that one who stalls holds up no other.

    `admit` is given each caller that has proved its name. It keeps the stream, or raises OSError.
    `refused` hears where each of the others called from, and what was wrong.
    """

    def __init__(
        self,
        identity: Identity,
        callers: Mapping[str, str],
        tasks: Tasks,
        admit: Callable[[str, Stream], Task],
        refused: Callable[[str, str], None] = lambda origin, reason: None,
    ) -> None:
        self._context = identity.context(callers.values(), server_side=True)
        self._names = {ssl.PEM_cert_to_DER_cert(certificate): name for name, certificate in callers.items()}
        self._tasks, self._admit, self._refused = tasks, admit, refused
        self._strangers: dict[Stream, _Stranger] = {}

    def answer(self, listener: socket.socket) -> Task:
        listener.setblocking(False)
        while True:
            yield listener.fileno(), select.POLLIN
            if len(self._strangers) == MOST_STRANGERS:
                self._turn_away(next(iter(self._strangers)), f"{MOST_STRANGERS} callers were waiting")
            try:
                connection, origin = listener.accept()
            except OSError:  # the caller has already gone, or no descriptor is free just now
                continue
            stream = Stream(connection, self._context, server_side=True)
            self._strangers[stream] = _Stranger(self._vet(stream), origin[0], time.monotonic())
            self._tasks.advance(self._strangers[stream].task)

    def expire(self, seconds: float) -> None:
        """Turn away those who called that long ago."""
        for stream, stranger in list(self._strangers.items()):
            if time.monotonic() - stranger.since >= seconds:
                self._turn_away(stream, f"its handshake took over {seconds:g} s")

    def close(self) -> None:
        for stream in self._strangers:
            stream.close()

    def _vet(self, stream: Stream) -> Task:
        try:
            yield from stream.handshake()
            if (name := self._names.get(stream.peer_certificate or b"")) is None:
                raise ConnectionError("its certificate is not pinned")
            yield from stream.write(WELCOME)
            yield from self._admit(name, stream)
            del self._strangers[stream]
        except OSError as error:
            self._turn_away(stream, str(error))

    def _turn_away(self, stream: Stream, reason: str) -> None:
        stranger = self._strangers.pop(stream)
        self._tasks.waiting.pop(stranger.task, None)
        stream.close()
        self._refused(stranger.origin, reason)
