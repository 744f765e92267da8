"""What the offline phase needs of two parties: products of one's bits with the other's words.

Every gadget makes its material from these. A dealer runs the same code `Alone`, where all the terms with the
other party are zero, and so gets the values in the clear.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.transfer import Receiver, Sender
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.ops.tables import packed_bytes


@dataclass(frozen=True)
class Choices:
    """This party's bits, and for each the keys of a transfer in either direction."""

    bits: Tensor  # int32 [count, 1]
    chosen: Tensor  # by these bits
    offered: Tensor  # to the other party's bits

    def rows(self, first: int, count: int, length: int) -> list["Choices"]:
        """That many runs of that length, from the `first` bit on."""
        parts = (x[first : first + count * length] for x in (self.bits, self.chosen, self.offered))
        return [*map(Choices, *(x.unflatten(0, (count, length)).unbind() for x in parts))]


class Alone:
    one = True  # whether this party's shares take in the public constants

    def __init__(self) -> None:
        self.uniform = Generator(fresh_seed()).uniform

    def coins(self, *shape: int) -> Tensor:
        return self.uniform(shape, torch.uint8).bitwise_and_(1)

    def zero(self, count: int, ring: torch.dtype) -> Tensor:
        """A uniform sharing of zero."""
        return torch.zeros(count, dtype=ring)

    def choose(self, bits: Tensor) -> Choices:
        nothing = torch.empty(bits.numel(), 0)
        return Choices(bits.reshape(-1, 1).int(), nothing, nothing)

    def cross(self, choices: Choices, words: Tensor, width: int, *, xor: bool = False) -> Tensor:
        """Shares modulo 2^width of each party's bits times the other's words, which are [count, columns]."""
        return torch.zeros_like(words)

    def both_set(self, choices: Choices, width: int, ring: torch.dtype) -> Tensor:
        """Shares modulo 2^width of the product of the two parties' bits."""
        return torch.zeros_like(choices.bits, dtype=ring)

    def to_words(self, choices: Choices, width: int, ring: torch.dtype) -> Tensor:
        """From XOR shares to shares modulo 2^width: a ^ b = a + b - 2ab."""
        return torch.sub(choices.bits, self.both_set(choices, max(1, width - 1), ring), alpha=2)

    def times(self, choices: Choices, words: Tensor, width: int) -> Tensor:
        """An XOR-shared bit times shared words: (a ^ b) x = a x + b (1 - 2a) x."""
        own = choices.bits * words
        return self.cross(choices, torch.sub(words, own, alpha=2), width).add_(own)


class _Checksummed(Links):
    """Any bytes make a well-formed transfer message, so only a checksum can show that one was damaged."""

    def __init__(self, links: Links) -> None:
        super().__init__(links.name)
        self._links, self.sent, self.received = links, 0, 0

    def exchange(
        self, sends: Mapping[str, Tensor], receives: Mapping[str, int], *, offline: bool = False
    ) -> dict[str, Tensor]:
        for message in sends.values():
            self.sent = zlib.crc32(message.numpy().data, self.sent)
        heard = self._links.exchange(sends, receives, offline=offline)
        for message in heard.values():
            self.received = zlib.crc32(message.numpy().data, self.received)
        return heard


class Pair(Alone):
    """One party's side, by correlated oblivious transfer. The peer makes the same calls."""

    def __init__(self, links: Links, peer: str, one: bool) -> None:
        super().__init__()
        self._links = links = _Checksummed(links)
        self._peer, self.one = peer, one
        if one:
            self._sender = Sender.start(links, peer)
            self._receiver = Receiver.start(links, peer, reverse=self._sender)
        else:
            self._receiver = Receiver.start(links, peer)
            self._sender = Sender.start(links, peer, reverse=self._receiver)
        seed = fresh_seed()
        self._common = Generator(seed ^ self._swap(seed))

    def confirm(self) -> None:
        """Raises ProtocolAbort unless all that the peer has sent so far arrived as it was sent."""
        received = self._links.received
        if self._swap(torch.tensor([self._links.sent])).view(torch.int64).item() != received:
            raise ProtocolAbort(f"{self._peer} sent a damaged message in an oblivious transfer")

    def zero(self, count: int, ring: torch.dtype) -> Tensor:
        common = self._common.uniform((count,), ring)
        return common if self.one else common.neg_()

    def choose(self, bits: Tensor) -> Choices:
        count = bits.numel()
        corrections, chosen = self._receiver.choose(bits.flatten())
        offered = self._sender.accept(self._swap(corrections).view_as(corrections))
        return Choices(bits.reshape(-1, 1).int(), chosen[:count], offered[:count])

    def cross(self, choices: Choices, words: Tensor, width: int, *, xor: bool = False) -> Tensor:
        shares, message = self._sender.offer(choices.offered, words, width, xor=xor)
        return self._receiver.take(choices.chosen, choices.bits, self._swap(message), shares, width, xor=xor)

    def both_set(self, choices: Choices, width: int, ring: torch.dtype) -> Tensor:
        if self.one:
            shares, message = self._sender.offer(choices.offered, choices.bits.to(ring), width)
            self._links.send(self._peer, message, offline=True)
            return shares
        message = self._links.receive(self._peer, (packed_bytes(len(choices.bits), width),), torch.uint8)
        shares = torch.zeros_like(choices.bits, dtype=ring)
        return self._receiver.take(choices.chosen, choices.bits, message, shares, width)

    def _swap(self, message: Tensor) -> Tensor:
        """Flat bytes."""
        heard = self._links.exchange({self._peer: message}, {self._peer: message.nbytes}, offline=True)
        return heard[self._peer]
