"""Sets up a party's TLS links on loopback, with every peer pinned to its own certificate."""

import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

from secinfer.errors import LinkError
from secinfer.net.door import Address, Door, Finding, dial, listen_at
from secinfer.net.identity import Identity
from secinfer.net.links import PeerLost
from secinfer.net.stream import Stream, Task, Tasks
from secinfer.net.tls import SILENCE_SECONDS, TlsLinks

HOST = "127.0.0.1"
CONNECT_SECONDS = 30.0


@dataclass(frozen=True)
class Peer:
    certificate: str  # PEM
    port: int | None = None  # where to call it, or None if it will call us


def listen() -> socket.socket:
    """A socket on a free loopback port, for `connect`."""
    return listen_at(Address(HOST, 0))


def connect(
    identity: Identity,
    peers: Mapping[str, Peer],
    listener: socket.socket | None = None,
    *,
    seconds: float = CONNECT_SECONDS,
    silence: float = SILENCE_SECONDS,
) -> TlsLinks:
    """Call the peers that have a port, and take the others' calls on `listener`, all within `seconds`."""
    deadline, tasks = time.monotonic() + seconds, Tasks()
    linked: dict[str, Stream] = {}

    def call(name: str, certificate: str, port: int) -> Finding[None]:
        context = identity.context([certificate], server_side=False)
        try:
            stream = yield from dial(Address(HOST, port), context, certificate)
        except OSError as error:
            raise PeerLost(f"the link to {name} could not be set up: {error}") from error
        yield from admit(name, stream)

    def admit(name: str, stream: Stream) -> Task:
        if name in linked:
            raise ConnectionError("it has called before")
        linked[name] = on_error.enter_context(closing(stream))
        return iter(())

    with ExitStack() as on_error, ExitStack() as unfinished:
        if listener:
            callers = {name: peer.certificate for name, peer in peers.items() if peer.port is None}
            door = unfinished.enter_context(closing(Door(identity, callers, tasks, admit)))
            tasks.advance(door.answer(listener))
        for name, peer in peers.items():
            if peer.port is not None:
                tasks.advance(unfinished.enter_context(closing(call(name, peer.certificate, peer.port))))
        while missing := sorted(peers.keys() - linked.keys()):
            left = deadline - time.monotonic()
            if left <= 0:
                raise LinkError(f"{' and '.join(missing)} did not connect within {seconds:g} s")
            tasks.step(left)
        on_error.pop_all()
    return TlsLinks(identity.name, linked, silence)
