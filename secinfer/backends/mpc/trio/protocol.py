"""Trio's seeds and weights."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import torch
from torch import Tensor

from secinfer.backends.ledger import Transfer
from secinfer.backends.mpc.formats import P0, P1, P2, Spec
from secinfer.backends.mpc.primitives import Group, Primitives
from secinfer.backends.mpc.protocol import Protocol, copy_in
from secinfer.backends.mpc.trio.primitives import TrioPrimitives
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.plan.program import Weights


class TrioProtocol(Protocol):
    servers: ClassVar[tuple[str, ...]] = ("server0", "server1", "server2")
    primitives: ClassVar[type[Primitives]] = TrioPrimitives
    groups: ClassVar[tuple[Group, ...]] = ((P0, P1, P2), (P0, P1), (P0, P2), (P1, P2))
    verified: ClassVar[bool] = False

    def deal(self, weights: Weights, specs: Mapping[str, Spec]) -> list[Weights]:
        """P0's share is the mask, so it holds only the seed."""
        seed = fresh_seed()
        held: list[Weights] = [{"seed": seed}, {}, {}]
        masks = Generator(seed)
        for name, (shape, ring) in specs.items():
            d = masks.uniform(shape, ring)
            held[P1][name] = copy_in(ring, weights[name]).add_(d)
            held[P2][name] = torch.sub(held[P1][name], d, alpha=2, out=d)
        return held

    def expand(
        self, held: Weights, specs: Mapping[str, Spec], party: int, device: torch.device
    ) -> Iterator[Tensor]:
        if party == P0:
            masks = Generator(held["seed"], device)
            return (masks.uniform(shape, ring) for shape, ring in specs.values())
        return (held[weight] for weight in specs)

    def agree(self, links: Links) -> list[Tensor]:
        """The first of each group chooses."""
        party, seeds = self.servers.index(links.name), []
        for chooser, *others in self.groups_of(party):
            if chooser == party:
                seeds.append(fresh_seed())
                links.exchange({self.servers[other]: seeds[-1] for other in others}, {}, offline=True)
            else:
                seeds.append(links.receive(self.servers[chooser], (SEED_BYTES,), torch.uint8))
        return seeds

    def agreement_traffic(self) -> list[list[Transfer]]:
        return [
            [Transfer(self.servers[chooser], self.servers[other], SEED_BYTES, True) for other in others]
            for chooser, *others in self.groups
        ]
