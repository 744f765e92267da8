"""Quad as a backend."""

from dataclasses import dataclass
from typing import ClassVar

from secinfer.backends.mpc.backend import MpcBackend
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.quad.protocol import QuadProtocol


@dataclass(frozen=True)
class Quad(MpcBackend):
    """Four servers that keep the input, the output and the weights secret, and stop if one party cheats.

    The options are `Trio`'s.
    """

    name: ClassVar[str] = "quad"
    protocol: ClassVar[Protocol] = QuadProtocol()
    servers: ClassVar[tuple[str, ...]] = protocol.servers
