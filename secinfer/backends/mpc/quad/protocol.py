"""Quad's seeds, weights and verification. SECURITY.md gives the argument."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from secinfer.backends.ledger import Transfer
from secinfer.backends.mpc.formats import P0, P1, P2, P3, Spec
from secinfer.backends.mpc.primitives import Group, Primitives
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.quad.primitives import QuadPrimitives
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import DIGEST_BITS, FINGERPRINT_BYTES, SEED_BYTES
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.ops import aes
from secinfer.plan.program import Weights

ALL = (P0, P1, P2, P3)
WITHOUT = tuple(tuple(other for other in ALL if other != party) for party in ALL)
_POINTS = (0, 1, -1, 2)  # where each party's FACTOR share lies on the line
_SEEDED = (P1, P2, P3)
_DIGEST_BYTES = DIGEST_BITS // 8


class QuadProtocol(Protocol):
    servers: ClassVar[tuple[str, ...]] = ("server0", "server1", "server2", "server3")
    primitives: ClassVar[type[Primitives]] = QuadPrimitives
    groups: ClassVar[tuple[Group, ...]] = (*WITHOUT, (P1, P3), (P2, P3), ALL)
    verified: ClassVar[bool] = True

    def deal(self, weights: Weights, specs: Mapping[str, Spec]) -> list[Weights]:
        """Four summands, each held by three parties, who can compare it. All but one are seeds."""
        seeds = {party: fresh_seed() for party in _SEEDED}
        generators = [Generator(seed) for seed in seeds.values()]
        rest = {
            name: weights[name].to(ring).contiguous()
            - sum(masks.uniform(shape, ring) for masks in generators)
            for name, (shape, ring) in specs.items()
        }
        return [
            {_seed_name(lacking): seed for lacking, seed in seeds.items() if lacking != party}
            | ({} if party == P0 else rest)
            for party in ALL
        ]

    def expand(
        self, held: Weights, specs: Mapping[str, Spec], party: int, device: torch.device
    ) -> Iterator[Tensor]:
        """Each summand has a line that is zero at the party that lacks it."""
        slopes = [(_POINTS[party] - point) * (-1 if party == P2 else 1) for point in _POINTS]
        generators = {
            other: Generator(held[_seed_name(other)], device) for other in _SEEDED if other != party
        }
        for name, (shape, ring) in specs.items():
            share = (
                torch.zeros(shape, dtype=ring, device=device)
                if party == P0
                else held[name].to(device) * slopes[P0]
            )
            for other, masks in generators.items():
                share.add_(masks.uniform(shape, ring), alpha=slopes[other])
            yield share

    def weight_check(self, held: Weights, party: int, *, public: bool) -> Callable[[Links], None]:
        """A dealing that did not fit together would abort calls, or not, according to their inputs."""
        seeds = {} if public else {_seed_name(other): other for other in _SEEDED if other != party}
        common = {WITHOUT[other]: [held[name]] for name, other in seeds.items()}
        rest = _fingerprint([held[name] for name in sorted(held) if name not in seeds])
        common[ALL if public else WITHOUT[P0]] = [rest]
        return partial(self._compare, common=common, what="shares of the weights", offline=True)

    def agree(self, links: Links) -> list[Tensor]:
        """A seed is the hash of a part from each member. Each commits to its part before it sees another."""
        party = self.servers.index(links.name)
        groups = self.groups_of(party)
        common = {peer: [group for group in groups if peer in group] for peer in WITHOUT[party]}
        parts = {(group, party): fresh_seed() for group in groups}
        commitments = {key: _commitment(*key, part) for key, part in parts.items()}

        sends = {peer: [commitments[group, party] for group in common[peer]] for peer in common}
        for peer, heard in self._swap(links, sends, offline=True).items():
            commitments |= {(group, peer): x for group, x in zip(common[peer], heard, strict=True)}

        # With its parts, each says what commitments it has, so that all members end with the same seed.
        echoes = {
            peer: _fingerprint([commitments[group, member] for group in common[peer] for member in group])
            for peer in common
        }
        sends = {peer: [echoes[peer], *(parts[group, party] for group in common[peer])] for peer in common}
        for peer, (echo, *heard) in self._swap(links, sends, offline=True).items():
            opened = {(group, peer): part for group, part in zip(common[peer], heard, strict=True)}
            kept = all(torch.equal(_commitment(*key, part), commitments[key]) for key, part in opened.items())
            if not (kept and torch.equal(echo, echoes[peer])):
                raise ProtocolAbort(f"its seeds do not agree with {self.servers[peer]}'s")
            parts |= opened
        return [_fingerprint([parts[group, member] for member in group])[:SEED_BYTES] for group in groups]

    def agreement_traffic(self) -> list[list[Transfer]]:
        commitments, parts = (
            [Transfer(*pair, size, True) for group in self.groups for pair in self._pairs(group)]
            for size in (FINGERPRINT_BYTES, SEED_BYTES)
        )
        return [commitments, parts + self.confirmation_traffic(ALL, offline=True)[0]]

    def confirm(self, links: Links, group: Group, tensors: Sequence[Tensor], *, offline: bool) -> None:
        self._compare(links, {group: tensors}, "shares from the client", offline=offline)

    def confirmation_traffic(self, group: Group, *, offline: bool) -> list[list[Transfer]]:
        return [[Transfer(*pair, FINGERPRINT_BYTES, offline) for pair in self._pairs(group)]]

    def verify(self, links: Links, round_keys: Tensor, digests: Sequence[Tensor]) -> None:
        """Share every party's digest, and open only their sum: zero if all pairs agree, and uniform if not.

        Each party publishes its digest under three pads, one kept from each of the others. Only when it has
        heard all four does it help the others to the sum of the pads that they lack.
        """
        party = self.servers.index(links.name)
        peers, keys = WITHOUT[party], dict(zip(self.groups_of(party), round_keys, strict=True))
        # pads[j][i] is kept from party j, and hides party i's digest.
        pads = {
            j: aes.keystream(keys[WITHOUT[j]], 0, len(ALL) * _DIGEST_BYTES).view(torch.int64) for j in peers
        }
        masked = {party: _xor([*digests, *(pads[j][party : party + 1] for j in peers)])}
        for peer, (word,) in self._swap(links, {j: [masked[party]] for j in peers}, offline=False).items():
            masked[peer] = word

        published = torch.cat([masked[i] for i in ALL])
        sums = {j: _xor([pads[j][:j], pads[j][j + 1 :]]) for j in peers}
        answers = self._swap(links, {j: [published, sums[j]] for j in peers}, offline=False).values()
        _, lacking = next(iter(answers))
        consistent = all(torch.equal(echo, published) and torch.equal(pad, lacking) for echo, pad in answers)
        if not consistent or _xor([published, lacking, *sums.values()]).item():
            raise ProtocolAbort("the servers' checks on each other failed, so one of them has deviated")

    def verification_traffic(self) -> list[list[Transfer]]:
        return [
            [Transfer(*pair, words * _DIGEST_BYTES, False) for pair in self._pairs(ALL)]
            for words in (1, len(ALL) + 1)
        ]

    def _swap(
        self, links: Links, sends: Mapping[int, Sequence[Tensor]], *, offline: bool
    ) -> dict[int, list[Tensor]]:
        """Send each of those parties its flat tensors of one type, and hear the like from it."""
        joined = {self.servers[peer]: torch.cat(list(tensors)) for peer, tensors in sends.items()}
        heard = links.exchange(joined, {name: x.nbytes for name, x in joined.items()}, offline=offline)
        return {
            peer: list(heard[self.servers[peer]].view(tensors[0].dtype).split([len(x) for x in tensors]))
            for peer, tensors in sends.items()
        }

    def _compare(
        self, links: Links, common: Mapping[Group, Sequence[Tensor]], what: str, *, offline: bool
    ) -> None:
        """Each pair compares a hash of all that both should hold, which tells neither anything new."""
        party = self.servers.index(links.name)
        shared = {
            self.servers[peer]: [
                x for group in sorted(common) if {party, peer} <= {*group} for x in common[group]
            ]
            for peer in WITHOUT[party]
        }
        prints = {name: _fingerprint(tensors) for name, tensors in shared.items() if tensors}
        heard = links.exchange(prints, dict.fromkeys(prints, FINGERPRINT_BYTES), offline=offline)
        for name, fingerprint in prints.items():
            if not torch.equal(heard[name], fingerprint):
                raise ProtocolAbort(f"its {what} do not agree with {name}'s")


def _seed_name(lacking: int) -> str:
    return f"seed{lacking}"


def _commitment(group: Group, member: int, part: Tensor) -> Tensor:
    return _fingerprint([torch.tensor([member, len(group), *group], dtype=torch.uint8), part])


def _fingerprint(tensors: Sequence[Tensor]) -> Tensor:
    """SHA-256 of tensors whose sizes are public."""
    hasher = hashlib.sha256()
    for x in tensors:
        hasher.update(x.numpy().data)
    return torch.frombuffer(bytearray(hasher.digest()), dtype=torch.uint8)


def _xor(words: Sequence[Tensor]) -> Tensor:
    """Of every word of every tensor, as one word."""
    return torch.from_numpy(np.bitwise_xor.reduce(torch.cat(list(words)).numpy(), keepdims=True))
