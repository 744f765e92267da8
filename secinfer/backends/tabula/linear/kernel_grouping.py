"""GALA's convolution. A ciphertext holds `width` channels, the paper's cn, each in a region of its own.

The inputs are turned once for each place in the kernel. All products whose channels lie on the same diagonal
of the kernels are added up, and only then turned to their output channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.backends.tabula.linear.gala import Diagonals, Gala, turns_inputs
from secinfer.backends.tabula.linear.layout import Grid, Layer, Layout, divide_up
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.crypto.homomorphic.slots import ROW
from secinfer.crypto.parameters import DEGREE


@dataclass(frozen=True)
class KernelGrouping(Gala):
    patches: Patches
    width: int  # a power of two, from 2: half the channels lie in each row of slots

    @staticmethod
    def options(layer: Layer, samples: int, margin: int) -> Iterator[Layout]:
        options = list(Patches.options(layer.geometry, samples, ROW, cropped=True))
        turned = [
            patches for patches in options if turns_inputs(layer.geometry) and not patches.down.unfolded
        ]
        for patches in turned or options:
            most = min(DEGREE // patches.area, 2 * max(patches.channels, patches.out_channels))
            for power in range(1, most.bit_length()):
                yield KernelGrouping(layer, margin, patches, 1 << power)

    @property
    def region(self) -> int:
        return DEGREE // self.width

    @property
    def length(self) -> int:
        """Patches in a region."""
        return self.region // self.patches.area

    @cached_property
    def grid(self) -> Grid:
        p = self.patches
        terms, outputs = divide_up(p.channels, self.width), divide_up(p.out_channels, self.width)
        return Grid(p.blocks, divide_up(p.count, self.length), terms, outputs, DEGREE)

    @property
    def diagonals(self) -> Diagonals:
        return Diagonals(2, self.width // 2, self.region)

    @cached_property
    def shifts(self) -> list[int]:
        return [shift % ROW for shift in self.patches.shifts]

    def mask_slots(self, masks: Tensor, block: int, rows: range) -> Tensor:
        patches, channels = (
            range(rows.start * self.length, rows.stop * self.length),
            self.grid.terms * self.width,
        )
        values = self.patches.read(masks, block, patches, channels).view(len(rows), -1, channels)
        return self._regions(values.transpose(1, 2)).reshape(len(rows), -1, DEGREE)

    def weight_slots(self, weight: Tensor, block: int, output: int, half: int, turns: range) -> Tensor:
        width, row = self.width, self.width // 2
        channels = range(output * width, (output + 1) * width)
        kernels = self.patches.kernels(weight, block, channels, self.grid.terms * width)
        kernels = kernels.view(width, len(self.shifts), -1, width)
        source, turn = torch.arange(width), torch.arange(turns.start, turns.stop)[:, None]
        target = (source // row ^ half) * row + (source - turn) % row
        diagonals = kernels[target, :, :, source].permute(0, 3, 2, 1)  # [turns, terms, shifts, width]
        inside = self._regions(self.patches.inside().repeat(1, self.length))
        return (diagonals[..., None] * inside[:, None]).reshape(len(turns), -1, DEGREE)

    def assemble(self, shares: Tensor) -> Tensor:
        grid = self.grid
        values = shares.view(grid.blocks, grid.rows, -1, self.region)[
            ..., self.patches.output_places(self.length)
        ]
        shape = (grid.blocks, grid.rows * self.length, -1, grid.outputs * self.width)
        return self.patches.join(values.transpose(2, 3).reshape(shape))

    def _regions(self, values: Tensor) -> Tensor:
        return F.pad(values, (0, self.region - values.shape[-1]))
