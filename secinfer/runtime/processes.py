"""Servers as spawned processes, linked by TLS on loopback. One thread here watches over each."""

import time
from contextlib import suppress
from dataclasses import asdict

from secinfer.backends.base import CLIENT, Backend
from secinfer.errors import FormatError, SecinferError
from secinfer.net import handshake
from secinfer.net.identity import Identity
from secinfer.net.meter import Meter
from secinfer.net.tls import TlsLinks
from secinfer.runtime import control
from secinfer.runtime.child import Child
from secinfer.runtime.failure import blame, explain
from secinfer.runtime.interrupts import uninterrupted
from secinfer.runtime.machine import threads_for_each
from secinfer.runtime.servers import Servers

START_SECONDS = 120.0  # until the first heartbeat, which comes only once torch has been imported
FROZEN_SECONDS = 10.0  # between heartbeats


class ProcessServers(Servers):
    links: TlsLinks

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.links = TlsLinks(CLIENT, {})
        self._children: dict[str, Child] = {}
        self._listening: dict[str, control.Listening] = {}
        self._samples_done = dict.fromkeys(backend.servers, 0.0)

    def start(self) -> None:
        backend, kind = self._backend, type(self._backend)
        with uninterrupted():
            for name in backend.servers:
                self._children[name] = Child(name)
                self._start_thread(name, self._watch)
        options = asdict(backend)  # type: ignore[call-overload]  # every backend is a dataclass
        threads = threads_for_each(backend)
        self.tell(control.Setup(kind.__module__, kind.__qualname__, options, threads))
        identity = Identity(CLIENT)
        self.answers()

        certificates = {name: server.certificate for name, server in self._listening.items()}
        ports = {name: server.port for name, server in self._listening.items()}
        self.tell(control.Roster({**certificates, CLIENT: identity.certificate}, ports))
        peers = {name: handshake.Peer(certificates[name], ports[name]) for name in backend.servers}
        self.links = handshake.connect(identity, peers)
        self.answers()

    def tell(self, command: control.Message) -> None:
        frames = control.encode(command)
        for child in self._children.values():
            with suppress(OSError):  # its watcher knows better what became of it
                child.channel.send(frames)

    def samples_done(self) -> list[float]:
        return list(self._samples_done.values())

    def release(self) -> None:
        self.links.close()
        for child in self._children.values():
            child.release()

    def _halt(self) -> None:
        for child in list(self._children.values()):
            child.kill()

    def _watch(self, name: str) -> None:
        child = self._children[name]
        try:
            failure = self._listen(name, child)
        except (EOFError, ConnectionError):
            failure = blame(name, child.how_it_ended())
        except Exception as error:
            failure = explain(name, error)
        self.fail(failure)
        child.reap()

    def _listen(self, name: str, child: Child) -> SecinferError:
        """Pass on a server's answers until it fails."""
        deadline = time.monotonic() + START_SECONDS
        while not child.channel.wait(FROZEN_SECONDS):
            if child.is_stopped() or time.monotonic() > deadline:
                return blame(name, "is frozen: it never finished starting")
        while child.channel.wait(FROZEN_SECONDS):
            match message := child.channel.receive():
                case Meter():
                    self._samples_done[name] = 0.0
                    self._answers.put(message)
                case control.Listening():
                    self._listening[name] = message
                    self._answers.put(Meter())
                case control.Failed():
                    return message.error()
                case control.Heartbeat():
                    self._samples_done[name] = message.samples_done
                case _:
                    raise FormatError(f"it sent a {type(message).__name__} message")
        return blame(name, f"is frozen: it gave no sign of life for {FROZEN_SECONDS:g} s")
