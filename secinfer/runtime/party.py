"""A spawned server: `python -m secinfer.runtime.party NAME`, with its control channel as standard input."""

import gc
import importlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from secinfer.backends.base import Backend
from secinfer.errors import FormatError
from secinfer.net import handshake
from secinfer.net.identity import Identity
from secinfer.net.links import Links
from secinfer.net.meter import Meter
from secinfer.ops.heap import keep_freed_memory
from secinfer.runtime import control
from secinfer.runtime.control import Channel, encode
from secinfer.runtime.failure import explain
from secinfer.runtime.gauge import Gauge
from secinfer.runtime.serve import Command, serve


def main(name: str) -> None:
    keep_freed_memory()
    channel = Channel(Connection(sys.stdin.fileno()))
    gauge = Gauge()
    heart = threading.Thread(target=_beat, args=(channel, gauge))
    heart.start()

    def done(meter: Meter) -> None:
        channel.send(encode(meter))

    try:
        setup = channel.expect(control.Setup)
        backend = _rebuild(setup)
        links = _join(name, backend, channel)
        gc.freeze()  # or a full collection walks all of torch's objects in the middle of a call
        done(links.take_meter())
        serve(backend, links, setup.threads, _commands(channel), done, gauge)
    except BaseException as error:
        with suppress(OSError):
            channel.send(encode(control.Failed.of(explain(name, error))))
        heart.join()  # with the links still open, so that no peer fails before the caller has heard why


def _beat(channel: Channel, gauge: Gauge) -> NoReturn:
    """Show that this process is not frozen, and end it when the caller has gone, whatever it is doing."""
    with suppress(OSError):
        while True:
            channel.send(encode(control.Heartbeat(gauge.samples_done())))
            time.sleep(control.HEARTBEAT_SECONDS)
    os._exit(0)


def _rebuild(setup: control.Setup) -> Backend:
    kind: Any = reduce(getattr, setup.backend.split("."), importlib.import_module(setup.module))
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise FormatError(f"{setup.module}.{setup.backend} is not a backend")
    return kind(**setup.options)


def _join(name: str, backend: Backend, channel: Channel) -> Links:
    """Call the servers that come before this one. The later ones, and the client, call here."""
    identity = Identity(name)
    with handshake.listen() as listener:
        channel.send(encode(control.Listening(identity.certificate, listener.getsockname()[1])))
        roster = channel.expect(control.Roster)
        earlier = backend.servers[: backend.servers.index(name)]
        peers = {
            peer: handshake.Peer(certificate, roster.ports[peer] if peer in earlier else None)
            for peer, certificate in roster.certificates.items()
            if peer != name
        }
        return handshake.connect(identity, peers, listener)


def _commands(channel: Channel) -> Iterator[Command]:
    while isinstance(message := channel.receive(), Command):
        yield message
    raise FormatError(f"a {type(message).__name__} message came in place of a command")


if __name__ == "__main__":
    main(sys.argv[1])
