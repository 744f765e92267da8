"""Sets up a party's TLS links on loopback, with every peer pinned to its own certificate."""

import select
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from secinfer.errors import LinkError
from secinfer.net.identity import Identity
from secinfer.net.links import PeerLost
from secinfer.net.stream import Stream, Task, Tasks
from secinfer.net.tls import SILENCE_SECONDS, TlsLinks

HOST = "127.0.0.1"
CONNECT_SECONDS = 30.0
MOST_STRANGERS = 64  # callers that have not yet proved who they are; one more pushes out the oldest

# In TLS 1.3 the caller's handshake ends before its certificate is checked, so acceptance is said aloud.
WELCOME = b"\x01"


@dataclass(frozen=True)
class Peer:
    certificate: str  # PEM
    port: int | None = None  # where to call it, or None if it will call us


def listen() -> socket.socket:
    """A socket on a free loopback port, for `connect`."""
    return socket.create_server((HOST, 0))


def connect(
    identity: Identity,
    peers: Mapping[str, Peer],
    listener: socket.socket | None = None,
    *,
    seconds: float = CONNECT_SECONDS,
    silence: float = SILENCE_SECONDS,
) -> TlsLinks:
    """Call the peers that have a port, and take the others' calls on `listener`, all within `seconds`."""
    deadline = time.monotonic() + seconds
    meeting = _Meeting(identity, peers)
    try:
        if listener:
            meeting.tasks.advance(meeting.accept(listener))
        for name, peer in peers.items():
            if peer.port is not None:
                meeting.tasks.advance(meeting.call(name, peer.port, seconds))
        while missing := sorted(peers.keys() - meeting.linked.keys()):
            left = deadline - time.monotonic()
            if left <= 0:
                raise LinkError(f"{' and '.join(missing)} did not connect within {seconds:g} s")
            meeting.tasks.step(left)
    except BaseException:
        for stream in meeting.linked.values():
            stream.close()
        raise
    finally:
        for stream in (*meeting.calling, *meeting.strangers):
            stream.close()
    return TlsLinks(identity.name, meeting.linked, silence)


class _Meeting:
    """Handshakes in progress. They all advance together, so a caller that stalls holds up no other."""

    def __init__(self, identity: Identity, peers: Mapping[str, Peer]) -> None:
        self._identity = identity
        self._peers = peers
        self._names = {ssl.PEM_cert_to_DER_cert(peer.certificate): name for name, peer in peers.items()}
        self.tasks = Tasks()
        self.calling: set[Stream] = set()
        self.strangers: dict[Stream, Task] = {}
        self.linked: dict[str, Stream] = {}

    def call(self, name: str, port: int, seconds: float) -> Task:
        context = self._identity.context([self._peers[name].certificate], server_side=False)
        try:
            stream = Stream(socket.create_connection((HOST, port), seconds), context, server_side=False)
            self.calling.add(stream)
            yield from stream.handshake()
            if self._name_of(stream) != name:
                raise ConnectionError("it presented another certificate")
            yield from stream.read_into(memoryview(bytearray(len(WELCOME))))
        except OSError as error:
            raise PeerLost(f"the link to {name} could not be set up: {error}") from error
        self.linked[name] = stream
        self.calling.remove(stream)

    def accept(self, listener: socket.socket) -> Task:
        callers = [peer.certificate for peer in self._peers.values() if peer.port is None]
        context = self._identity.context(callers, server_side=True)
        listener.setblocking(False)
        while True:
            yield listener.fileno(), select.POLLIN
            with suppress(BlockingIOError, ConnectionError):  # the caller has already gone
                stream = Stream(listener.accept()[0], context, server_side=True)
                if len(self.strangers) == MOST_STRANGERS:
                    self._turn_away(next(iter(self.strangers)))
                self.strangers[stream] = self._answer(stream)
                self.tasks.advance(self.strangers[stream])

    def _answer(self, stream: Stream) -> Task:
        with suppress(OSError):
            yield from stream.handshake()
            name = self._name_of(stream)
            if name is not None and name not in self.linked:
                yield from stream.write(WELCOME)
                self.linked[name] = stream
                del self.strangers[stream]
                return
        self._turn_away(stream)

    def _turn_away(self, stream: Stream) -> None:
        self.tasks.waiting.pop(self.strangers.pop(stream), None)
        stream.close()

    def _name_of(self, stream: Stream) -> str | None:
        return self._names.get(stream.peer_certificate or b"")
