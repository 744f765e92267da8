"""What a server does, whether it is a thread or a process: obey commands until they end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import torch

from secinfer.backends.base import Backend, Server
from secinfer.net.links import Links, Meter
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Plan


@dataclass(frozen=True)
class Install:
    """Take up a plan. Its weights come over the links, in the backend's own way."""

    key: int
    plan: Plan


@dataclass(frozen=True)
class Infer:
    """Run one piece of a batch. The counters run on from piece to piece, until the `last`."""

    key: int
    samples: int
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
    with torch.inference_mode():
        for command in commands:
            match command:
                case Install():
                    roles[command.key] = backend.server(command.plan, links)
                case Infer():
                    roles[command.key].infer(command.samples)
                case Prepare():
                    roles[command.key].prepare(command.samples)
                case Drop():
                    del roles[command.key]
            goes_on = isinstance(command, Infer) and not command.last
            done(Meter() if goes_on else links.take_meter())
