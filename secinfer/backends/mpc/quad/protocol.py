"""Quad's seeds, weights and verification. SECURITY.md gives the argument."""

import hashlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor

from secinfer.backends.ledger import Transfer
from secinfer.backends.mpc.formats import P0, P1, P2, P3, Spec
from secinfer.backends.mpc.primitives import Group, Primitives
from secinfer.backends.mpc.protocol import Protocol, copy_in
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

Bytes: TypeAlias = bytes | memoryview
"""Seeds and digests are plain bytes here, since a torch call on so few takes far longer than hashing them."""


class QuadProtocol(Protocol):
    servers: ClassVar[tuple[str, ...]] = ("server0", "server1", "server2", "server3")
    primitives: ClassVar[type[Primitives]] = QuadPrimitives
    groups: ClassVar[tuple[Group, ...]] = (*WITHOUT, (P1, P3), (P2, P3), ALL)
    verified: ClassVar[bool] = True

    def deal(self, weights: Weights, specs: Mapping[str, Spec]) -> list[Weights]:
        """Four summands, each held by three parties, who can compare it. All but one are seeds."""
        seeds = {party: fresh_seed() for party in _SEEDED}
        generators = [Generator(seed) for seed in seeds.values()]
        rest = {name: copy_in(ring, weights[name]) for name, (_, ring) in specs.items()}
        for summand, masks in itertools.product(rest.values(), generators):
            summand.sub_(masks.uniform(summand.shape, summand.dtype))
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
        common: dict[Group, list[Bytes]] = {
            WITHOUT[other]: [_memory(held[name])] for name, other in seeds.items()
        }
        rest = _fingerprint(_memory(held[name]) for name in sorted(held) if name not in seeds)
        common[ALL if public else WITHOUT[P0]] = [rest]
        return partial(self._compare, common=common, what="shares of the weights", offline=True)

    def agree(self, links: Links) -> list[Tensor]:
        """A seed is the hash of a part from each member. Each commits to its part before it sees another."""
        party = self.servers.index(links.name)
        groups = self.groups_of(party)
        common = {peer: [group for group in groups if peer in group] for peer in WITHOUT[party]}
        parts = {(group, party): os.urandom(SEED_BYTES) for group in groups}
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
            kept = all(_commitment(*key, part) == commitments[key] for key, part in opened.items())
            if not (kept and echo == echoes[peer]):
                raise ProtocolAbort(f"its seeds do not agree with {self.servers[peer]}'s")
            parts |= opened
        seeds = (_fingerprint([parts[group, member] for member in group]) for group in groups)
        return [_tensor(seed[:SEED_BYTES]) for seed in seeds]

    def agreement_traffic(self) -> list[list[Transfer]]:
        commitments, parts = (
            [Transfer(*pair, size, True) for group in self.groups for pair in self._pairs(group)]
            for size in (FINGERPRINT_BYTES, SEED_BYTES)
        )
        return [commitments, parts + self.confirmation_traffic(ALL, offline=True)[0]]

    def confirm(self, links: Links, group: Group, tensors: Sequence[Tensor], *, offline: bool) -> None:
        self._compare(links, {group: [*map(_memory, tensors)]}, "shares from the client", offline=offline)

    def confirmation_traffic(self, group: Group, *, offline: bool) -> list[list[Transfer]]:
        return [[Transfer(*pair, FINGERPRINT_BYTES, offline) for pair in self._pairs(group)]]

    def verify(self, links: Links, round_keys: Tensor, digests: Sequence[Tensor]) -> None:
        """Share every party's digest, and open only their sum: zero if all pairs agree, and uniform if not.

        Each party publishes its digest under three pads, one kept from each of the others. Only when it has
        heard all four does it help the others to the sum of the pads that they lack.
        """
        party = self.servers.index(links.name)
        peers, keys = WITHOUT[party], dict(zip(self.groups_of(party), round_keys, strict=True))
        # Word i of pads[j] is kept from party j, and hides party i's digest.
        pads = {
            j: bytes(_memory(aes.keystream(keys[WITHOUT[j]], 0, len(ALL) * _DIGEST_BYTES))) for j in peers
        }
        own = slice(party * _DIGEST_BYTES, (party + 1) * _DIGEST_BYTES)
        masked = {
            party: _xor(
                [_memory(torch.cat(list(digests))) if digests else b"", *(pads[j][own] for j in peers)]
            )
        }
        for peer, (word,) in self._swap(links, {j: [masked[party]] for j in peers}, offline=False).items():
            masked[peer] = word

        published = b"".join(masked[i] for i in ALL)
        sums = {j: _xor([pads[j][: j * _DIGEST_BYTES], pads[j][(j + 1) * _DIGEST_BYTES :]]) for j in peers}
        answers = self._swap(links, {j: [published, sums[j]] for j in peers}, offline=False).values()
        _, lacking = next(iter(answers))
        consistent = all(answer == [published, lacking] for answer in answers)
        if not consistent or any(_xor([published, lacking, *sums.values()])):
            raise ProtocolAbort("the servers' checks on each other failed, so one of them has deviated")

    def verification_traffic(self) -> list[list[Transfer]]:
        return [
            [Transfer(*pair, words * _DIGEST_BYTES, False) for pair in self._pairs(ALL)]
            for words in (1, len(ALL) + 1)
        ]

    def _swap(
        self, links: Links, sends: Mapping[int, Sequence[bytes]], *, offline: bool
    ) -> dict[int, list[bytes]]:
        """Send each of those parties its strings, and hear as many of the same lengths from it."""
        joined = {self.servers[peer]: _tensor(b"".join(strings)) for peer, strings in sends.items()}
        heard = links.exchange(joined, {name: x.nbytes for name, x in joined.items()}, offline=offline)
        readers = {peer: io.BytesIO(_memory(heard[self.servers[peer]])) for peer in sends}
        return {peer: [readers[peer].read(len(x)) for x in strings] for peer, strings in sends.items()}

    def _compare(
        self, links: Links, common: Mapping[Group, Sequence[Bytes]], what: str, *, offline: bool
    ) -> None:
        """Each pair compares a hash of all that both should hold, which tells neither anything new."""
        party = self.servers.index(links.name)
        shared = {
            peer: [x for group in sorted(common) if {party, peer} <= {*group} for x in common[group]]
            for peer in WITHOUT[party]
        }
        prints = {peer: [_fingerprint(strings)] for peer, strings in shared.items() if strings}
        for peer, heard in self._swap(links, prints, offline=offline).items():
            if heard != prints[peer]:
                raise ProtocolAbort(f"its {what} do not agree with {self.servers[peer]}'s")


def _seed_name(lacking: int) -> str:
    return f"seed{lacking}"


def _commitment(group: Group, member: int, part: bytes) -> bytes:
    return _fingerprint([bytes([member, len(group), *group]), part])


def _fingerprint(strings: Iterable[Bytes]) -> bytes:
    """SHA-256 of strings whose lengths are public."""
    hasher = hashlib.sha256()
    for string in strings:
        hasher.update(string)
    return hasher.digest()


def _xor(strings: Sequence[Bytes]) -> bytes:
    """Of every word of every string, as one word."""
    return np.bitwise_xor.reduce(np.frombuffer(b"".join(strings), np.uint64), keepdims=True).tobytes()


def _memory(x: Tensor) -> memoryview:
    return x.numpy().data


def _tensor(string: bytes) -> Tensor:
    return torch.frombuffer(bytearray(string), dtype=torch.uint8)
