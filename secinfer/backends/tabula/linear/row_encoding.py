"""GALA's product of a matrix and a vector, whose last rotate-and-sum is done on shares, in the clear.

A ciphertext holds copies of `depth` inputs, and is never turned. Each copy serves `turns` outputs. After the
products are turned and added, slot s holds `turns` terms of output s modulo `turns` of its copy. Every slot
is masked, and each party adds up its own shares of an output's slots.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.backends.tabula.linear.gala import Diagonals, Gala, turns_inputs
from secinfer.backends.tabula.linear.layout import Layer, Layout
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.crypto.homomorphic.slots import ROW
from secinfer.crypto.parameters import DEGREE


@dataclass(frozen=True)
class RowEncoding(Gala):
    """A ciphertext holds one patch of one place: a vector. `depth` and `turns` are powers of two."""

    @staticmethod
    def options(layer: Layer, samples: int, margin: int) -> Iterator[Layout]:
        if turns_inputs(layer.geometry):
            return
        for patches in Patches.options(layer.geometry, samples, 1, cropped=False):
            inputs, outputs = (1 << (n - 1).bit_length() for n in (patches.channels, patches.out_channels))
            depth = min(inputs, ROW)
            yield RowEncoding(layer, margin, patches, 1, depth, min(max(outputs, DEGREE // depth), DEGREE))

    @property
    def turns(self) -> int:
        return self.depth * self.spread // DEGREE

    @property
    def diagonals(self) -> Diagonals:
        return Diagonals(1, self.turns, 1)

    @property
    def shifts(self) -> list[int]:
        return [0]

    def mask_slots(self, values: Tensor) -> Tensor:
        return values[:, :, 0].repeat(1, 1, DEGREE // self.depth)

    def weight_slots(self, kernels: Tensor, half: int, turns: Tensor) -> Tensor:
        slot = torch.arange(DEGREE)
        home = slot // ROW * ROW + (slot - turns) % ROW
        target = home // self.depth * self.turns + home % self.turns
        return kernels[:, :, 0][:, target, slot % self.depth].transpose(0, 1)

    def assemble(self, shares: Tensor) -> Tensor:
        sums = shares.unflatten(3, (DEGREE // self.depth, -1, self.turns)).sum(4)
        return self.join(sums.view(*shares.shape[:3], 1, self.spread))
