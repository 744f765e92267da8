"""Trio as a backend."""

from dataclasses import dataclass
from typing import ClassVar

from secinfer.backends.mpc.backend import MpcBackend
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.trio.protocol import TrioProtocol


@dataclass(frozen=True)
class Trio(MpcBackend):
    """Three servers that learn nothing of the input, the output or the weights unless two collude.

    The options are `MpcBackend`'s.
    """

    name: ClassVar[str] = "trio"
    protocol: ClassVar[Protocol] = TrioProtocol()
    servers: ClassVar[tuple[str, ...]] = protocol.servers
