"""One Trio server's seeds and links for one mini-batch, and what it does with whole tensors of shares."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.backends.mpc.formats import Form, Spec
from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.script.part import Part
from secinfer.backends.mpc.script.timetable import Timetable
from secinfer.backends.mpc.trio.bits import P0, P1, P2
from secinfer.backends.mpc.trio.words import Shares
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.ops import aes
from secinfer.plan.program import Weights

SERVERS = ("server0", "server1", "server2")
PAIRS = ((P0, P1), (P0, P2), (P1, P2))


def deal(weights: Weights, specs: Mapping[str, Spec]) -> dict[str, Weights]:
    """FACTOR shares under fresh masks. P0's share is the mask, so it holds only the seed."""
    seed = fresh_seed()
    held: list[Weights] = [{"seed": seed}, {}, {}]
    masks = Generator(seed)
    for name, (shape, ring) in specs.items():
        x, d = weights[name].to(ring).contiguous(), masks.uniform(shape, ring)
        held[P1][name], held[P2][name] = x + d, x - d
    return dict(zip(SERVERS, held, strict=True))


def expand(held: Weights, specs: Mapping[str, Spec], name: str, device: torch.device) -> Iterator[Tensor]:
    """A server's share of each weight in turn, from what `deal` gave it."""
    if name == SERVERS[P0]:
        masks = Generator(held["seed"], device)
        return (masks.uniform(shape, ring) for shape, ring in specs.values())
    return (held[weight].to(device) for weight in specs)


def share(secrets: Sequence[Tensor], rings: Sequence[torch.dtype], links: Links) -> None:
    """The owner's side of `receive_shares`: FACTOR shares under fresh masks."""
    seed = fresh_seed()
    links.send(SERVERS[P0], seed, offline=True)
    masks = Generator(seed)
    for secret, ring in zip(secrets, rings, strict=True):
        x, d = secret.to(ring).contiguous(), masks.uniform(secret.shape, ring)
        links.exchange({SERVERS[P1]: x + d, SERVERS[P2]: x - d}, {})


def receive_shares(specs: Sequence[Spec], links: Links) -> Iterator[Tensor]:
    if links.name == SERVERS[P0]:
        masks = Generator(links.receive(CLIENT, (SEED_BYTES,), torch.uint8))
        return (masks.uniform(shape, ring) for shape, ring in specs)
    return (links.receive(CLIENT, shape, ring) for shape, ring in specs)


def reconstruct(shape: tuple[int, ...], links: Links) -> Tensor:
    """The client's side of `Party.reveal`."""
    known, mask = (links.receive(SERVERS[party], shape, torch.int64) for party in (P1, P0))
    return known - mask


def summand(x: Tensor, form: Form, name: str) -> Tensor:
    """The party's SUM share of the same value."""
    return torch.zeros_like(x) if form is Form.FACTOR and name == SERVERS[P0] else x


class Party:
    """Each pair of servers agrees on a new seed as this is made, so no mask outlives the mini-batch."""

    def __init__(self, links: Links) -> None:
        self.number = SERVERS.index(links.name)
        self._links = links
        self._generators = [Generator(self._agree(pair)) for pair in _pairs_of(self.number)]
        self._round_keys = torch.cat([generator.round_keys for generator in self._generators])

    def run(self, layer: Layer, *arguments: Tensor) -> list[Tensor]:
        part = _compile(layer, self.number)
        return part.run(arguments, self._links, self._round_keys, self._nonce(), offline=self.number == P0)

    def digest(self, alarms: Sequence[Tensor], so_far: Tensor) -> Tensor:
        """Fold a layer's alarms into each sample's digest, under a key that the client never sees."""
        nonce = self._nonce()
        for words in alarms:  # none at P0
            so_far = so_far ^ aes.digest(words, self._generators[-1].round_keys, nonce)
        return so_far

    def add_public(self, masked: Tensor, constant: Tensor) -> Tensor:
        return masked if self.number == P0 else masked + constant

    def reveal(self, masked: Tensor) -> None:
        if self.number != P2:
            self._links.send(CLIENT, masked, offline=self.number == P0)

    def _agree(self, pair: tuple[int, int]) -> Tensor:
        chooser, other = pair
        if self.number == other:
            return self._links.receive(SERVERS[chooser], (SEED_BYTES,), torch.uint8)
        seed = fresh_seed()
        self._links.send(SERVERS[other], seed, offline=True)
        return seed

    def _nonce(self) -> int:
        # All parties take the same steps, so all generators count alike.
        return max(generator.nonce() for generator in self._generators)


def _pairs_of(party: int) -> list[tuple[int, int]]:
    return [pair for pair in PAIRS if party in pair]


@lru_cache(maxsize=4096)
def _compile(layer: Layer, party: int) -> Part:
    return Part(_write(layer), party, SERVERS, _pairs_of(party))


@lru_cache(maxsize=64)
def _write(layer: Layer) -> Timetable:
    """Parties that share a process share this work."""
    shares = Shares(layer.word_bits, layer.adder.fan_in)
    layer.write(shares)
    return Timetable(shares.script)
