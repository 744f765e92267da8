"""Servers as threads of the caller's process, linked in memory."""

from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from queue import SimpleQueue

from secinfer.backends.base import CLIENT, Backend
from secinfer.net import memory
from secinfer.ops.profiler import invitation
from secinfer.runtime.failure import explain
from secinfer.runtime.gauge import Gauge
from secinfer.runtime.interrupts import uninterrupted
from secinfer.runtime.machine import threads_for_each
from secinfer.runtime.serve import Command, serve
from secinfer.runtime.servers import Servers


class ThreadServers(Servers):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._all_links = memory.connect((CLIENT, *backend.servers))
        self._commands: dict[str, SimpleQueue[tuple[Command, AbstractContextManager[None]] | None]] = {
            name: SimpleQueue() for name in backend.servers
        }
        self._gauges = {name: Gauge() for name in backend.servers}
        self._torch_threads = threads_for_each(backend)
        self.links = self._all_links[CLIENT]

    def start(self) -> None:
        with uninterrupted():
            for name in self._backend.servers:
                self._start_thread(name, self._serve)

    def tell(self, command: Command) -> None:
        for commands in self._commands.values():
            commands.put((command, invitation()))

    def samples_done(self) -> list[float]:
        return [gauge.samples_done() for gauge in self._gauges.values()]

    def release(self) -> None:
        """Threads hold nothing that a fork would share."""

    def _halt(self) -> None:
        for links in self._all_links.values():
            links.close()
        for commands in self._commands.values():
            commands.put(None)

    def _serve(self, name: str) -> None:
        links, gauge = self._all_links[name], self._gauges[name]
        try:
            with closing(self._hear(name)) as commands:
                serve(self._backend, links, self._torch_threads, commands, self._answers.put, gauge)
        except BaseException as error:
            self.fail(explain(name, error))

    def _hear(self, name: str) -> Generator[Command, None, None]:
        """Each command is carried out under the profiler that its sender was running, if any."""
        for command, profiled in iter(self._commands[name].get, None):
            with profiled:
                yield command
