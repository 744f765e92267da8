"""GALA's product of a matrix and a vector, whose last rotate-and-sum is done on shares, in the clear.

A ciphertext holds copies of `width` inputs, and is never turned. Each copy serves `turns` outputs. After the
products are turned and added, slot s holds `turns` terms of output s modulo `turns` of its copy. Every slot
is masked, and each party adds up its own shares of an output's slots.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from secinfer.backends.tabula.linear.gala import Diagonals, Gala, turns_inputs
from secinfer.backends.tabula.linear.layout import Grid, Layer, Layout, divide_up
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.crypto.homomorphic.slots import ROW
from secinfer.crypto.parameters import DEGREE


@dataclass(frozen=True)
class RowEncoding(Gala):
    patches: Patches  # of one place each: the vectors
    width: int  # a power of two
    turns: int  # one that divides it

    @staticmethod
    def options(layer: Layer, samples: int, margin: int) -> Iterator[Layout]:
        if turns_inputs(layer.geometry):
            return
        for patches in Patches.options(layer.geometry, samples, 1, cropped=False):
            width = min(1 << (patches.channels - 1).bit_length(), ROW)
            for power in range(width.bit_length()):
                yield RowEncoding(layer, margin, patches, width, 1 << power)

    @property
    def height(self) -> int:
        """Outputs in a ciphertext."""
        return DEGREE // self.width * self.turns

    @cached_property
    def grid(self) -> Grid:
        p = self.patches
        terms, outputs = divide_up(p.channels, self.width), divide_up(p.out_channels, self.height)
        return Grid(p.blocks, p.count, terms, outputs, DEGREE)

    @property
    def diagonals(self) -> Diagonals:
        return Diagonals(1, self.turns, 1)

    @property
    def shifts(self) -> list[int]:
        return [0]

    def mask_slots(self, masks: Tensor, block: int, rows: range) -> Tensor:
        values = self.patches.read(masks, block, rows, self.grid.terms * self.width)
        return values.view(len(rows), -1, self.width).repeat(1, 1, DEGREE // self.width)

    def weight_slots(self, weight: Tensor, block: int, output: int, half: int, turns: range) -> Tensor:
        channels = range(output * self.height, (output + 1) * self.height)
        matrix = self.patches.kernels(weight, block, channels, self.grid.terms * self.width)
        slot, turn = torch.arange(DEGREE), torch.arange(turns.start, turns.stop)[:, None]
        home = slot // ROW * ROW + (slot - turn) % ROW
        target = home // self.width * self.turns + home % self.turns
        return matrix.view(self.height, -1, self.width)[target, :, slot % self.width].transpose(1, 2)

    def assemble(self, shares: Tensor) -> Tensor:
        sums = shares.unflatten(3, (DEGREE // self.width, -1, self.turns)).sum(4)
        return self.patches.join(sums.view(self.grid.blocks, self.grid.rows, 1, -1))
