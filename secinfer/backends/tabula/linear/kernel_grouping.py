"""GALA's convolution. A ciphertext holds `depth` channels, the paper's cn, each in a region of its own.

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
from secinfer.backends.tabula.linear.layout import Layer, Layout
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.crypto.homomorphic.slots import ROW
from secinfer.crypto.parameters import DEGREE


@dataclass(frozen=True)
class KernelGrouping(Gala):
    """`depth` and `spread` are the same power of two, from 2. Half the channels lie in each row of slots."""

    @staticmethod
    def options(layer: Layer, samples: int, margin: int) -> Iterator[Layout]:
        """Where it can, as in the paper, the server turns the inputs and a region holds whole images."""
        options = list(Patches.options(layer.geometry, samples, ROW, cropped=True))
        if turns_inputs(layer.geometry):
            options = [patches for patches in options if not patches.down.unfolded] or options
        whole = [(p, image) for p in options if (image := p.area * p.count // samples) <= ROW]
        for patches, places in whole or [(p, p.area) for p in options]:
            most = min(DEGREE // places, 2 * max(patches.channels, patches.out_channels))
            for cn in (1 << power for power in range(1, most.bit_length())):
                yield KernelGrouping(layer, margin, patches, DEGREE // cn // patches.area, cn, cn)

    @property
    def region(self) -> int:
        return DEGREE // self.depth

    @property
    def diagonals(self) -> Diagonals:
        return Diagonals(2, self.depth // 2, self.region)

    @cached_property
    def shifts(self) -> list[int]:
        return [shift % ROW for shift in self.patches.shifts]

    def mask_slots(self, values: Tensor) -> Tensor:
        return self._regions(values.transpose(2, 3)).flatten(2)

    def weight_slots(self, kernels: Tensor, half: int, turns: Tensor) -> Tensor:
        source, row = torch.arange(self.depth), self.depth // 2
        target = (source // row ^ half) * row + (source - turns) % row
        diagonals = kernels[:, target, :, source].permute(0, 2, 3, 1)  # [turns, terms, shifts, depth]
        inside = self._regions(self.patches.inside().repeat(1, self.length))
        return (diagonals[..., None] * inside[:, None]).reshape(len(turns), -1, DEGREE)

    def assemble(self, shares: Tensor) -> Tensor:
        regions = shares.unflatten(3, (self.spread, self.region))
        return self.join(regions[..., self.patches.output_places(self.length)].transpose(3, 4))

    def _regions(self, values: Tensor) -> Tensor:
        return F.pad(values, (0, self.region - values.shape[-1]))
