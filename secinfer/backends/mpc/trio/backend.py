"""Trio as a backend."""

from dataclasses import dataclass
from typing import ClassVar

from secinfer.backends.mpc.backend import MpcBackend
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.trio.protocol import TrioProtocol


@dataclass(frozen=True)
class Trio(MpcBackend):
    """Three servers that learn nothing of the input, the output or the weights unless two collude.

    Args:
        weights: "public" gives every server the weights, which saves messages.
        adder: The circuit for comparisons. "ripple" sends the fewest bytes, "prefix" takes the fewest rounds,
            and "auto" picks for each layer by its size and the network.
        key_bits: Take each ReLU's sign from that many top bits of its range, and round at random. It is
            cheaper and less accurate, and `simulate` then follows the same law, not the same bits.
        lanes: How many mini-batches are in flight together. By default there are several where a GPU or a
            `Network` leaves something to wait for.
        rotate: Give the lanes different assignments of roles to servers, which evens out the links' load.
    """

    name: ClassVar[str] = "trio"
    protocol: ClassVar[Protocol] = TrioProtocol()
    servers: ClassVar[tuple[str, ...]] = protocol.servers
