"""What a server does, whether it is a thread or a process: obey commands until they end."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import torch

from secinfer.backends.base import CLIENT, Backend, Material
from secinfer.net.links import Links
from secinfer.net.meter import Meter
from secinfer.net.shaping import Network, shape
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Plan
from secinfer.runtime.gauge import Gauge


@dataclass(frozen=True)
class Install:
    """Take up a plan. The weights come over the links: `held` gives each server's names, shapes and types."""

    key: int
    plan: Plan
    held: dict[str, dict[str, tuple[list[int], str]]]
    network: dict[str, float] | None  # the fields of the `Network` that shapes the conversation's links


@dataclass(frozen=True)
class Infer:
    """Run one piece of a batch. The counters run on from piece to piece, until the `last`."""

    key: int
    samples: int
    prepared: bool
    last: bool


@dataclass(frozen=True)
class Prepare:
    key: int
    samples: int


@dataclass(frozen=True)
class Drop:
    key: int


Command: TypeAlias = Install | Infer | Prepare | Drop


def serve(
    backend: Backend,
    links: Links,
    threads: int,
    commands: Iterable[Command],
    done: Callable[[Meter], None],
    gauge: Gauge,
) -> None:
    """Carry out each command, and answer it with what the links have carried in this call."""
    limit_own_threads(threads)
    plans: dict[int, _Installed] = {}
    with torch.inference_mode():
        for command in commands:
            match command:
                case Install():
                    plans[command.key] = _Installed(backend, command, links)
                case Infer():
                    plans[command.key].infer(command, gauge)
                case Prepare():
                    plans[command.key].prepare(command.samples, gauge)
                case Drop():
                    del plans[command.key]
            counted = command.key in plans and not (isinstance(command, Infer) and not command.last)
            if counted:
                gauge.reset()
            done(plans[command.key].links.take_meter() if counted else Meter())


def take(stock: deque[Material], command: Infer) -> list[Material]:
    """The oldest material, which leaves the stock before it is used."""
    return [stock.popleft() for _ in range(command.samples if command.prepared else 0)]


class _Installed:
    def __init__(self, backend: Backend, command: Install, links: Links) -> None:
        specs = command.held[links.name].items()
        held = {name: links.receive(CLIENT, size, getattr(torch, dtype)) for name, (size, dtype) in specs}
        self.links = shape(links, Network(**command.network) if command.network else None)
        self._role = backend.server(command.plan, links.name, held)(self.links)
        self._plan, self._stock = command.plan, deque[Material]()

    def infer(self, command: Infer, gauge: Gauge) -> None:
        with gauge.timed(self.links, self._plan):
            self._role.infer(command.samples, take(self._stock, command))

    def prepare(self, samples: int, gauge: Gauge) -> None:
        with gauge.timed(self.links, self._plan):
            self._stock += self._role.prepare(samples)
