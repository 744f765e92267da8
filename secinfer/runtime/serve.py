"""What a server does, whether it is a thread or a process: obey commands until they end."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import torch

from secinfer.backends.base import CLIENT, Backend, Material, Server
from secinfer.net.links import Links, Meter
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Plan, Weights


@dataclass(frozen=True)
class Install:
    """Take up a plan. The weights come over the links: `held` gives each server's names, shapes and types."""

    key: int
    plan: Plan
    held: dict[str, dict[str, tuple[list[int], str]]]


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
    backend: Backend, links: Links, threads: int, commands: Iterable[Command], done: Callable[[Meter], None]
) -> None:
    """Carry out each command, and answer it with what the links have carried in this call."""
    limit_own_threads(threads)
    roles: dict[int, Server] = {}
    stocks: dict[int, deque[Material]] = {}
    with torch.inference_mode():
        for command in commands:
            match command:
                case Install():
                    roles[command.key] = backend.server(command.plan, links.name, _held(command, links))(
                        links
                    )
                    stocks[command.key] = deque()
                case Infer():
                    roles[command.key].infer(command.samples, take(stocks[command.key], command))
                case Prepare():
                    stocks[command.key] += roles[command.key].prepare(command.samples)
                case Drop():
                    del roles[command.key], stocks[command.key]
            goes_on = isinstance(command, Infer) and not command.last
            done(Meter() if goes_on else links.take_meter())


def take(stock: deque[Material], command: Infer) -> list[Material]:
    """The oldest material, which leaves the stock before it is used."""
    return [stock.popleft() for _ in range(command.samples if command.prepared else 0)]


def _held(command: Install, links: Links) -> Weights:
    specs = command.held[links.name].items()
    return {name: links.receive(CLIENT, shape, getattr(torch, dtype)) for name, (shape, dtype) in specs}
