"""Any public functions of one value (Tabula, section 3.2): truncate, open under a mask, and read a table."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from secinfer.backends.base import Material
from secinfer.backends.tabula.gadgets.base import Drawn, Exchange, Field, Gadget, Party
from secinfer.backends.tabula.gadgets.masks import below_table, compose, truncating
from secinfer.backends.tabula.gadgets.products import Select
from secinfer.backends.tabula.pair import Alone
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution, ring_for
from secinfer.ops.tables import read_table, sum_table, table_words, truncate

_MOST_KEPT = 1 << 16  # words of a matrix that is kept between calls, as the range check's is


@dataclass(frozen=True, eq=False)
class Lookup(Gadget):
    """The results are [elements, functions], shared modulo 2^width.

    With `checked_bits`, as in a `Window`, the last function must give the index's own value, and is spent
    on the range check.
    """

    functions: Tensor  # int64 [functions, 2^bits]: the value at each index modulo 2^bits
    width: int
    shift: int = 0
    checked_bits: int = 0

    @property
    def bits(self) -> int:
        return (self.functions.shape[1] - 1).bit_length()

    @property
    def _share_bits(self) -> int:
        return max(self.width, self.checked_bits)

    @cached_property
    def _ring(self) -> torch.dtype:
        return ring_for(max(self.width, self.shift + max(self.bits, self.checked_bits)))

    def transfers(self) -> int:
        return self.bits + 1

    def working_bytes(self, count: int, *, alone: bool) -> int:
        table = self._table()
        return super().working_bytes(count, alone=alone) + (0 if table.xor else 6 * table.nbytes << self.bits)

    def exchanges(self) -> list[Exchange]:
        return [[(self.size, self.bits)]]

    def __call__(self, party: Party, *values: Tensor) -> Tensor:
        (x,), material = values, party.draw(self)
        truncated = truncate(x.to(self._ring).view(-1), material["mask"], self.shift)
        (opened,) = party.open((truncated, self.bits))
        results = self._read(party, opened, material)
        if not self.checked_bits:
            return results
        residues = truncated - material["offset"] - results[:, -1]
        party.residues.append(
            (-residues if party.one else residues) << 8 * residues.itemsize - self.checked_bits
        )
        return results[:, :-1]

    def fields(self) -> dict[str, Field]:
        word = Field((), self._ring)
        return {"mask": word, **({"offset": word} if self.checked_bits else {}), "table": self._table()}

    def generate(self, pair: Alone, count: int) -> Material:
        choices = pair.choose(pair.coins(self.bits, count))
        offset = compose(
            pair.to_words(choices, max(self.bits, self.checked_bits), self._ring).view(-1, count)
        )
        table = self._fill(pair, below_table(pair, choices.rows(0, self.bits, count), count))
        made = {"mask": truncating(pair, offset, self.shift), "offset": offset, "table": table}
        return {name: made[name] for name in self.fields()}

    def _mirrored(self) -> Tensor:
        """f(-j), for two periods of j."""
        return self.functions.to(self._ring).flip(1).roll(1, 1).repeat(1, 2)

    def _table(self) -> Field:
        return Field(tuple(self.functions.shape), self._ring)

    def _fill(self, pair: Alone, below: Tensor) -> Tensor:
        """Entry e is the sum over j of f(e - j) times a one-hot vector that marks the mask."""
        entries = 1 << self.bits
        below = (below[..., None] >> torch.arange(32, dtype=torch.int32) & 1).flatten(1)[:, :entries]
        steps = below.roll(1, 1).to(self._ring)
        steps[:, 0] = pair.one
        steps ^= below
        # The parties' steps differ in one place, so their difference is that vector or its negative.
        negated = pair.choose(steps.sum(1) - int(pair.one) >> 1 & 1)
        steps = steps if pair.one else steps.neg_()
        one_hot = steps.sub_(pair.times(negated, steps, self._share_bits), alpha=2)
        rotate = self._kept_rotations or self._rotations()
        return rotate(one_hot).view(-1, *self.functions.shape)

    def _rotations(self) -> Convolution:
        entries = 1 << self.bits
        shifted = self._mirrored().unfold(1, entries, 1)[:, 1:].flip(1)
        geometry = Geometry.dense(1, entries, self.functions.numel())
        return Convolution(geometry, shifted.reshape(geometry.weight_shape), None)

    @cached_property
    def _kept_rotations(self) -> Convolution | None:
        return self._rotations() if self.functions.numel() << self.bits <= _MOST_KEPT else None

    def _read(self, party: Party, opened: Tensor, material: Drawn) -> Tensor:
        return material.read(opened, lambda indices, tables: [read_table(indices, tables, self.bits)])[0]


@dataclass(frozen=True, eq=False)
class CompactLookup(Lookup):
    """It keeps one bit an entry, for all its functions, and pays with a sum and a second exchange online."""

    def inner(self) -> list[Gadget]:
        return [self._negate]

    @cached_property
    def _negate(self) -> Select:
        return Select(self.size, self._share_bits, len(self.functions))

    def _table(self) -> Field:
        return Field((table_words(self.bits),), torch.int32, xor=True)

    def _fill(self, pair: Alone, below: Tensor) -> Tensor:
        return below

    def _read(self, party: Party, opened: Tensor, material: Drawn) -> Tensor:
        mirrored = self._mirrored().to(opened.device)
        sums, negated = sum_table(opened, material["table"], mirrored, self.bits, party.one)
        return sums.sub_(self._negate(party, negated, sums), alpha=2)
