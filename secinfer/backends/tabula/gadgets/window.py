"""Rescale, ReLU, sign and range check, from a table with one bit an entry.

The parties truncate their shares and open the lowest `kept` bits of the value under a mask. The table says
whether taking the mask off borrows from the top bit, which gives the sign. They open that under a coin, and
then the value in the whole ring, its ReLU and its range check are all linear in what they have prepared.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from secinfer.backends.base import Material
from secinfer.backends.tabula.gadgets.base import Exchange, Field, Gadget, Party
from secinfer.backends.tabula.gadgets.masks import below_table, compose, truncating
from secinfer.backends.tabula.gadgets.products import Multiply
from secinfer.backends.tabula.pair import Alone
from secinfer.ops.devices import placed
from secinfer.ops.ring import ring_for
from secinfer.ops.tables import Reading, compare_digits, extend_window, table_words, truncate

_DIGIT_BITS = 8  # where a comparison is too long for one table
_PARTS = ("low", "top", "coin", "coin_low", "coin_top")


@dataclass(frozen=True, eq=False)
class Window(Gadget):
    """`shift`, `kept` and `blur` are as in the plan's `Rescale`."""

    reading: Reading
    kept: int
    width: int  # the result is shared modulo 2^width
    longest: int  # the most bits that one table's index may have, with the sign
    shift: int = 0
    blur: int = 0
    checked_bits: int = 0  # if not 0, the window must hold the truncated value, which fits so many bits

    @cached_property
    def compared(self) -> int:
        """The table's bits: the top one is opened with the rest, so it needs no entries."""
        return self.kept - self.blur - 1

    @cached_property
    def digits(self) -> int:
        return 1 if self.compared < self.longest else -(-self.compared // min(_DIGIT_BITS, self.longest))

    @cached_property
    def digit_bits(self) -> int:
        return -(-self.compared // self.digits)

    @property
    def _share_bits(self) -> int:
        return max(self.width, self.kept, self.checked_bits)

    @cached_property
    def _ring(self) -> torch.dtype:
        return ring_for(max(self.width, self.shift + max(self.kept, self.checked_bits)))

    def fields(self) -> dict[str, Field]:
        words = dict.fromkeys(("mask", *_PARTS), Field((), self._ring))
        table = Field((self.digits, table_words(self.digit_bits)), torch.int32, xor=True)
        return {**words, "flip": Field((1,), torch.uint8), "table": table}

    def transfers(self) -> int:
        return self.kept + 1

    def generate(self, pair: Alone, count: int) -> Material:
        # A row for each bit: the compared ones in their tables' order, the blurred ones, the top, the coin.
        digits, compared, width = self.digits, self.compared, self._share_bits
        table_rows = self.digit_bits * digits
        coins = pair.coins(table_rows + self.blur + 2, count)
        places = [self.blur + row % digits * self.digit_bits + row // digits for row in range(table_rows)]
        for row, place in enumerate(places):
            if place >= self.blur + compared:  # the last digit may be short
                coins[row] = 0
        places += range(self.blur)
        choices = pair.choose(coins)
        bits = pair.to_words(choices, width, self._ring).view(-1, count)
        low = compose(bits[:-2], places)
        top, coin = bits[-2:].clone()

        levels = choices.rows(0, self.digit_bits, digits * count)
        table = below_table(pair, levels, digits * count).view(digits, count, -1).transpose(0, 1)
        (by_coin,) = choices.rows((len(coins) - 1) * count, 1, count)
        coin_low, coin_top = pair.times(by_coin, torch.stack([low, top], 1), width).unbind(1)
        mask = truncating(pair, low + (top << self.kept - 1) - pair.one * self._reach, self.shift)
        parts = dict(zip(_PARTS, (low, top, coin, coin_low, coin_top), strict=True))
        return {"mask": mask, **parts, "flip": (coins[-2] ^ coins[-1])[:, None], "table": table}

    def exchanges(self) -> list[Exchange]:
        return [[(self.size, self.kept)], [(self.size, 1)]]

    def inner(self) -> list[Gadget]:
        return [*self._merges]

    def __call__(self, party: Party, *values: Tensor) -> Tensor:
        (x,), material = values, party.draw(self)
        truncated = truncate(placed(x, ring=self._ring), material["mask"], self.shift)
        (opened,) = party.open((truncated, self.kept))
        compare = partial(compare_digits, low=self.blur, bits=self.compared, one=party.one)
        borrow = self._borrow(party, *material.read(opened, compare))
        (flipped,) = party.open((borrow.add_(material["flip"]), 1))
        parts = [material[name] for name in _PARTS]
        result, residues = extend_window(
            opened,
            truncated,
            flipped,
            parts,
            self.reading,
            self.kept,
            self._reach,
            self.checked_bits,
            party.one,
        )
        if self.checked_bits:
            party.residues.append(residues)
        return result

    @property
    def _reach(self) -> int:
        return (1 << self.blur) >> 1

    @cached_property
    def _merges(self) -> list[Multiply]:
        return [Multiply(self.size * pairs, width=1, columns=2) for pairs in knockout(self.digits)]

    def _borrow(self, party: Party, below: Tensor, equal: Tensor) -> Tensor:
        """Neighbouring digits merge: the higher decides, unless it is equal."""
        for merge in self._merges:
            paired = below.shape[1] // 2 * 2
            lower = torch.stack([below[:, :paired:2], equal[:, :paired:2]], 2)
            passed = merge(party, equal[:, 1::2], lower).view(lower.shape)
            below = torch.cat([below[:, 1::2] + passed[..., 0], below[:, paired:]], 1)
            equal = torch.cat([passed[..., 1], equal[:, paired:]], 1)
        return below


def knockout(ways: int) -> list[int]:
    """How many pairs meet in each round, until one is left."""
    return [ways // 2, *knockout(ways - ways // 2)] if ways > 1 else []
