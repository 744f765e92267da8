"""Oblivious transfer in bulk: SoftSpoken (Roy, ePrint 2022/192), which rests on AES and not on LPN.

The sender has a secret offset and, for each transfer, a key. The receiver gets that key plus its choice
times the offset. Hashing the keys gives pads. A transfer costs 4 bytes, from trees of 16 seeds of which the
sender lacks one. A `checked` transfer also withstands a cheating receiver. Its trees have 2 seeds, which is
IKNP at 16 bytes, so that there is no tree to cheat in.

Both sides must make the same calls in the same order.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from secinfer.crypto import curve
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import BASE_TRANSFERS, CHECK_TRANSFERS, LABEL_BYTES, SEED_BYTES
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.ops import aes
from secinfer.ops.devices import placed
from secinfer.ops.transfer import choose_keys, hash_keys, offer_keys, offer_words, take_words

_DEPTH = 4


def correction_shape(count: int, checked: bool = False) -> tuple[int, int]:
    """The bytes that the receiver sends for that many transfers."""
    return BASE_TRANSFERS // (1 if checked else _DEPTH), -(-count // 128) * 16


def extension_blocks() -> float:
    """Of AES, at both sides, for one transfer that is not checked. The sender lacks a leaf of each tree."""
    return (2 * (1 << _DEPTH) - 1) / _DEPTH


def pad_blocks(pad_bytes: int) -> int:
    """Of AES, for the sender's two pads and the receiver's one."""
    return 3 * (1 + -(-pad_bytes // aes.BLOCK_BYTES))


@dataclass
class _Side:
    _links: Links
    _peer: str
    _checked: bool
    _leaves: Tensor  # each leaf's round keys
    _common: Generator  # known to both sides

    def _hash_key(self) -> tuple[Tensor, int]:
        """A guess at the offset can be tested against all pads under one key, so each call has its own."""
        return self._common.round_keys, self._common.nonce()


@dataclass
class Sender(_Side):
    _offset: Tensor
    _cheated: bool = False

    @classmethod
    def start(
        cls, links: Links, peer: str, *, checked: bool = False, reverse: "Receiver | None" = None
    ) -> Self:
        """Meet `Receiver.start`. Given transfers in the `reverse` direction, the curve is not needed."""
        offset, common = fresh_seed(), fresh_seed()
        bits = _bits(offset)
        if reverse:
            seeds = reverse.pads(reverse.keys(bits ^ 1), SEED_BYTES, torch.uint8)
        else:
            seeds = curve.receive_seeds(links, peer, bits ^ 1)
        links.send(peer, common, offline=True)
        if checked:
            leaves = torch.stack([torch.zeros_like(seeds), seeds], 1)
        else:
            leaves = _open_trees(links, peer, seeds, bits.view(-1, _DEPTH))
        return cls(links, peer, checked, _expand(leaves), Generator(common), offset.view(torch.int64))

    def send(self, zeros: Tensor, ones: Tensor, *, offline: bool = False) -> None:
        """The receiver learns one label of each pair, and keeps secret which. Both are int64 [count, 2]."""
        pads = self.pads(self.keys(len(zeros)), LABEL_BYTES // 8, torch.int64)
        self._links.send(self._peer, torch.stack([zeros ^ pads[0], ones ^ pads[1]]), offline=offline)

    def keys(self, count: int) -> Tensor:
        """The keys for the choice 0 of that many more transfers."""
        shape = correction_shape(count + CHECK_TRANSFERS * self._checked, self._checked)
        corrections = self._links.receive(self._peer, shape, torch.uint8)
        rows = _rows(shape) if self._checked else None
        keys = self.accept(corrections, rows)[:count]
        if rows is not None:
            self._check(rows)
        return keys

    def accept(self, corrections: Tensor, rows: Tensor | None = None) -> Tensor:
        """`keys` without the link and the check, for a caller that carries `Receiver.choose`'s message."""
        return offer_keys(self._leaves, self._common.nonce(), self._offset, corrections, rows)

    def pads(self, keys: Tensor, size: int, ring: torch.dtype) -> tuple[Tensor, Tensor]:
        """Fresh [transfers, size] pads for the choices 0 and 1. The same keys may give any number."""
        key, pad_bytes = self._hash_key(), size * ring.itemsize
        zeros, ones = (hash_keys(keys, offset, *key, pad_bytes).view(ring) for offset in (None, self._offset))
        return zeros, ones

    def offer(self, keys: Tensor, words: Tensor, width: int, *, xor: bool = False) -> tuple[Tensor, Tensor]:
        """Shares modulo 2^width of each choice times its words, and the message for `Receiver.take`."""
        return offer_words(keys, self._offset, *self._hash_key(), words, width, xor)

    def _check(self, rows: Tensor) -> None:
        """Every row must show the same choices, under a hash that is drawn once they are fixed."""
        challenge = fresh_seed()
        self._links.send(self._peer, challenge, offline=True)
        answer = self._links.receive(self._peer, (BASE_TRANSFERS + 1,), torch.int64)
        bits = _bits(self._offset.view(torch.uint8)).long()
        # The verdict stands for good, or a second try would test another guess at the offset.
        self._cheated |= bool((_digests(rows, challenge) ^ answer[:-1] ^ bits * answer[-1]).count_nonzero())
        if self._cheated:
            raise ProtocolAbort(f"{self._peer} made inconsistent choices in an oblivious transfer")


class Receiver(_Side):
    @classmethod
    def start(cls, links: Links, peer: str, *, checked: bool = False, reverse: Sender | None = None) -> Self:
        if reverse:
            seeds = torch.stack(reverse.pads(reverse.keys(BASE_TRANSFERS), SEED_BYTES, torch.uint8))
        else:
            seeds = curve.send_seeds(links, peer, BASE_TRANSFERS)
        common = links.receive(peer, (SEED_BYTES,), torch.uint8)
        leaves = seeds.transpose(0, 1) if checked else _seal_trees(links, peer, seeds)
        return cls(links, peer, checked, _expand(leaves), Generator(common))

    def receive(self, choices: Tensor, *, offline: bool = False) -> Tensor:
        """The label that each choice, 0 or 1, names among those of `Sender.send`."""
        pads = self.pads(self.keys(choices, offline=offline), LABEL_BYTES // 8, torch.int64)
        zeros, ones = self._links.receive(self._peer, (2, *pads.shape), torch.int64)
        return curve.select(choices[:, None], zeros, ones) ^ pads

    def keys(self, choices: Tensor, *, offline: bool = True) -> Tensor:
        """The key that each choice, 0 or 1, names."""
        count, rows = len(choices), None
        if self._checked:
            spent = Generator(fresh_seed()).uniform((CHECK_TRANSFERS,), torch.uint8) & 1
            choices = torch.cat([choices.to(torch.uint8), spent])
            rows = _rows(correction_shape(len(choices), checked=True))
        corrections, keys = self.choose(choices, rows)
        self._links.send(self._peer, corrections, offline=offline)
        if rows is not None:
            challenge = self._links.receive(self._peer, (SEED_BYTES,), torch.uint8)
            answer = _digests(torch.cat([rows, _pack(choices).view(torch.int64)[None]]), challenge)
            self._links.send(self._peer, answer, offline=offline)
        return keys[:count]

    def choose(self, choices: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The message for `Sender.accept`, and the keys, whose number is rounded up to whole blocks."""
        corrections = torch.empty(correction_shape(len(choices), self._checked), dtype=torch.uint8)
        return corrections, choose_keys(self._leaves, self._common.nonce(), _pack(choices), corrections, rows)

    def pads(self, keys: Tensor, size: int, ring: torch.dtype) -> Tensor:
        """The chosen one of each two in `Sender.pads`."""
        return hash_keys(keys, None, *self._hash_key(), size * ring.itemsize).view(ring)

    def take(
        self, keys: Tensor, choices: Tensor, message: Tensor, shares: Tensor, width: int, *, xor: bool = False
    ) -> Tensor:
        """Add the other shares of a `Sender.offer` to those, in place."""
        take_words(keys, choices, *self._hash_key(), message, shares, width, xor)
        return shares


def _seal_trees(links: Links, peer: str, seeds: Tensor) -> Tensor:
    """Draw the leaves, and send each under every base seed that matches a bit of its number."""
    leaves = Generator(fresh_seed()).uniform((BASE_TRANSFERS // _DEPTH, 1 << _DEPTH, SEED_BYTES), torch.uint8)
    pads = curve.select(_LEAF_BITS, _leaf_pads(seeds[0]), _leaf_pads(seeds[1]))
    links.send(peer, leaves[:, None] ^ pads, offline=True)
    return leaves


def _open_trees(links: Links, peer: str, seeds: Tensor, missing: Tensor) -> Tensor:
    """Every leaf whose number differs from the `missing` bits, renumbered by that difference."""
    pads = _leaf_pads(seeds)
    opened = links.receive(peer, pads.shape, torch.uint8) ^ pads
    for bit in range(_DEPTH):
        swapped = opened[:, :, torch.arange(1 << _DEPTH) ^ 1 << bit]
        opened = curve.select(missing[:, bit, None, None, None], opened, swapped)
    return opened[:, _LEAF_BITS[:, :, 0].argmax(0), torch.arange(1 << _DEPTH)]


_LEAF_BITS = (torch.arange(1 << _DEPTH) >> torch.arange(_DEPTH)[:, None] & 1).to(torch.uint8)[..., None]


def _leaf_pads(seeds: Tensor) -> Tensor:
    """[trees, depth, leaves, SEED_BYTES]"""
    pads = [Generator(seed).uniform((1 << _DEPTH, SEED_BYTES), torch.uint8) for seed in seeds]
    return torch.stack(pads).view(-1, _DEPTH, 1 << _DEPTH, SEED_BYTES)


def _expand(leaves: Tensor) -> Tensor:
    return torch.stack([aes.expand_key(leaf) for leaf in leaves.reshape(-1, SEED_BYTES)])


def _bits(secret: Tensor) -> Tensor:
    """Of bytes, lowest first. NumPy's `unpackbits` would look each byte up in a table."""
    return (secret[:, None] >> torch.arange(8, dtype=torch.uint8) & 1).flatten()


def _pack(choices: Tensor) -> Tensor:
    packed = np.packbits(placed(choices, ring=torch.uint8).numpy(), bitorder="little")
    return torch.from_numpy(np.concatenate([packed, np.zeros(-len(packed) % 16, np.uint8)]))


def _rows(shape: tuple[int, int]) -> Tensor:
    return torch.empty(BASE_TRANSFERS, shape[1] // 8, dtype=torch.int64)


def _digests(rows: Tensor, challenge: Tensor) -> Tensor:
    return aes.digest(rows, aes.expand_key(challenge), 0)
