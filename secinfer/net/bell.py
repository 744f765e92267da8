"""Lets any thread bring another out of its wait on sockets."""

import select
import socket
from contextlib import suppress

from secinfer.net.stream import Task


class Bell:
    def __init__(self) -> None:
        self._ear, self._button = socket.socketpair()
        self._button.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._button.send(b"\0")

    def listen(self) -> Task:
        """For the tasks of the thread that waits."""
        with suppress(OSError):  # closed by the garbage collector, in this very thread
            while True:
                yield self._ear.fileno(), select.POLLIN
                self._ear.recv(4096)

    def close(self) -> None:
        self._button.close()
        self._ear.close()
