"""Products of two secrets, in one exchange (Beaver, 1991), on triples from transfers (Gilboa, 1999)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.backends.base import Material
from secinfer.backends.tabula.gadgets.base import PART_BYTES, Exchange, Field, Gadget, Party
from secinfer.backends.tabula.gadgets.masks import compose
from secinfer.backends.tabula.pair import Alone
from secinfer.ops.ring import matmul, ring_for


@dataclass(frozen=True, eq=False)
class Multiply(Gadget):
    """[rows, depth] times [depth, columns] for each element, modulo 2^width."""

    width: int
    rows: int = 1
    depth: int = 1
    columns: int = 1

    def fields(self) -> dict[str, Field]:
        ring = ring_for(self.width)
        return {
            "left": Field((self.rows, self.depth), ring),
            "right": Field((self.depth, self.columns), ring),
            "product": Field((self.rows, self.columns), ring),
        }

    def transfers(self) -> int:
        return self.width * self.rows * self.depth * -(-self.columns // 4)

    def working_bytes(self, count: int, *, alone: bool) -> int:
        return super().working_bytes(count, alone=alone) + 12 * self.width * self.fields()["right"].nbytes

    def generate(self, pair: Alone, count: int) -> Material:
        ring = ring_for(self.width)
        left = pair.uniform((count, self.rows, self.depth), ring)
        right = pair.uniform((count, self.depth, self.columns), ring)
        rows = max(1, PART_BYTES // (self.width * right.nbytes))
        crossed = torch.cat([self._cross(pair, part, right) for part in left.split(rows, 1)], 1)
        return {"left": left, "right": right, "product": crossed.add_(_product(left, right))}

    def _cross(self, pair: Alone, left: Tensor, right: Tensor) -> Tensor:
        """Each bit of one party's left factor chooses a row of the other's right factor, or zeros."""
        bits = left >> torch.arange(self.width, dtype=left.dtype).view(-1, 1, 1, 1) & 1
        rows = right[:, None].expand(*bits.shape, -1).reshape(-1, self.columns).contiguous()
        terms = compose(pair.cross(pair.choose(bits), rows, self.width).view(self.width, -1))
        return terms.view(*left.shape, -1).sum(2, dtype=left.dtype)

    def exchanges(self) -> list[Exchange]:
        return [[(self.size * self.depth * side, self.width) for side in (self.rows, self.columns)]]

    def __call__(self, party: Party, *values: Tensor) -> Tensor:
        left, right, product = map(party.draw(self).__getitem__, self.fields())
        x, y = (z.to(mask.dtype).reshape(mask.shape) for z, mask in zip(values, (left, right), strict=True))
        d, e = party.open(((x - left).contiguous(), self.width), ((y - right).contiguous(), self.width))
        return _product(d, y) + _product(left, e) + product


@dataclass(frozen=True, eq=False)
class Select(Gadget):
    """An XOR-shared bit times `columns` words, modulo 2^width."""

    width: int
    columns: int

    def fields(self) -> dict[str, Field]:
        ring = ring_for(self.width)
        words = Field((self.columns,), ring)
        return {"coin": Field((1,), ring), "mask": words, "product": words}

    def transfers(self) -> int:
        return 1

    def generate(self, pair: Alone, count: int) -> Material:
        ring = ring_for(self.width)
        coin, mask = pair.choose(pair.coins(count)), pair.uniform((count, self.columns), ring)
        product = pair.times(coin, mask, self.width)
        return {"coin": pair.to_words(coin, self.width, ring), "mask": mask, "product": product}

    def exchanges(self) -> list[Exchange]:
        return [[(self.size, 1), (self.size * self.columns, self.width)]]

    def __call__(self, party: Party, *values: Tensor) -> Tensor:
        coin, mask, product = map(party.draw(self).__getitem__, self.fields())
        bit, words = values[0].view(coin.shape), values[1].to(mask.dtype).view(mask.shape)
        flipped, masked = party.open((coin + bit, 1), (words - mask, self.width))
        by_coin = coin * masked + product
        return by_coin + flipped.to(words.dtype) * (words - 2 * by_coin)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return left * right if left.shape[2] == 1 else matmul(left, right)
