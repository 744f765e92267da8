"""Any convolution as one with stride 1 and no padding, over small patches of the input.

A stride becomes more channels, one for each phase. An image becomes tiles of outputs, each with the border
that its taps reach. Groups go in blocks, whose weights are zero from one group to another.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.backends.pieces import largest_piece
from secinfer.backends.tabula.linear.sizes import divide_up, part_sizes
from secinfer.ops.geometry import Geometry

_TILINGS_TRIED = 4


@dataclass(frozen=True)
class Axis:
    """Rows or columns. For each tap, output o of a tile reads place o + shift of one phase of its patch."""

    size: int
    outputs: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    tile: int
    unfolded: bool  # each tap is a phase, so that any kernel fits
    cropped: bool  # a lone tile leaves out the padding, and its user must skip the reads outside the patch

    @property
    def tiles(self) -> int:
        return divide_up(self.outputs, self.tile)

    @cached_property
    def taps(self) -> list[tuple[int, int]]:
        """Each one's shift before cropping, and its phase."""
        offsets = range(0, self.kernel * self.dilation, self.dilation)
        return [(0, offset) if self.unfolded else divmod(offset, self.stride) for offset in offsets]

    @cached_property
    def phases(self) -> list[int]:
        return sorted({phase for _, phase in self.taps})

    @cached_property
    def places(self) -> range:
        """Those that a patch holds."""
        end = self.tile + self.taps[-1][0]
        if not self.cropped or self.tiles > 1:
            return range(end)
        first = max(divide_up(self.padding - self.phases[-1], self.stride), 0)
        inside = divide_up(self.size + self.padding - self.phases[0], self.stride)
        return range(first, max(min(end, inside), first + self.tile))

    @cached_property
    def shifts(self) -> list[int]:
        return sorted({shift - self.places.start for shift, _ in self.taps})

    @cached_property
    def tap_indices(self) -> tuple[Tensor, Tensor]:
        """Each tap's index in `shifts` and in `phases`."""
        shifts, phases = torch.tensor(self.taps).T
        return shifts.unique(return_inverse=True)[1], phases.unique(return_inverse=True)[1]

    def reads(self, tiles: Tensor) -> Tensor:
        """[tiles, places, phases]: the input's rows or columns, of which some may lie outside it."""
        places = tiles[:, None] * self.tile + torch.arange(self.places.start, self.places.stop)
        return places[:, :, None] * self.stride + (torch.tensor(self.phases) - self.padding)

    def inside(self) -> Tensor:
        """[shifts, places]: whether the output there reads a place that the patch holds."""
        read = torch.tensor(self.shifts)[:, None] + torch.arange(len(self.places))
        return (read >= 0) & (read < len(self.places))


@dataclass(frozen=True)
class Patches:
    """A patch is [area, channels], row by row. Patches run over samples, then down, then across."""

    geometry: Geometry
    samples: int
    down: Axis
    across: Axis
    merged: int  # groups in a block

    @staticmethod
    def options(g: Geometry, samples: int, largest: int, *, cropped: bool) -> Iterator["Patches"]:
        """Those worth trying, with an area of at most `largest`."""
        sizes = ((g.height, g.width), (g.out_height, g.out_width), g.kernel, g.stride, g.padding, g.dilation)
        down, across = (Axis(*axis, axis[1], False, cropped) for axis in zip(*sizes, strict=True))  # type: ignore[call-arg]
        fitting = (
            axes for axes in _tilings(down, across) if len(axes[0].places) * len(axes[1].places) <= largest
        )
        bordered = len(down.shifts) * len(across.shifts) > 1
        tilings = list(itertools.islice(fitting, _TILINGS_TRIED if bordered else 0))
        pixels = (replace(axis, tile=1, unfolded=True, cropped=False) for axis in (down, across))
        for (down, across), merged in itertools.product([*tilings, tuple(pixels)], part_sizes(g.groups, 128)):
            yield Patches(g, samples, down, across, merged)

    @cached_property
    def count(self) -> int:
        return self.samples * self.down.tiles * self.across.tiles

    @cached_property
    def area(self) -> int:
        return len(self.down.places) * len(self.across.places)

    @cached_property
    def blocks(self) -> int:
        return divide_up(self.geometry.groups, self.merged)

    @cached_property
    def channels(self) -> int:
        phases = len(self.down.phases) * len(self.across.phases)
        return phases * self.merged * self.geometry.channels // self.geometry.groups

    @cached_property
    def out_channels(self) -> int:
        return self.merged * self.geometry.out_channels // self.geometry.groups

    @cached_property
    def shifts(self) -> list[int]:
        """How far along the patch from an output each of the kernel's places lies."""
        return [y * len(self.across.places) + x for y in self.down.shifts for x in self.across.shifts]

    def output_places(self, patches: int) -> Tensor:
        """Where the outputs lie in that many patches, end to end."""
        places = torch.arange(patches * self.area).view(patches, -1, len(self.across.places))
        return places[:, : self.down.tile, : self.across.tile].flatten()

    def inside(self) -> Tensor:
        """[shifts, area]: whether the output there reads a place that the patch holds."""
        both = self.down.inside()[:, None, :, None] & self.across.inside()[None, :, None, :]
        return both.reshape(len(self.shifts), self.area)

    def read(self, values: Tensor, block: int, patches: range, channels: int) -> Tensor:
        """[patches, area, channels] of [samples, in_size], with zeros for all that lies beyond it."""
        g, width = self.geometry, self.merged * self.geometry.channels // self.geometry.groups
        patch = torch.arange(patches.start, patches.stop)
        strip = patch // self.across.tiles
        sample = (strip // self.down.tiles).view(-1, 1, 1, 1, 1)
        y = self.down.reads(strip % self.down.tiles)[:, :, None, :, None]
        x = self.across.reads(patch % self.across.tiles)[:, None, :, None, :]
        inside = ((sample < self.samples) & (y >= 0) & (y < g.height)) & ((x >= 0) & (x < g.width))
        pixels = ((sample * g.height + y) * g.width + x) * inside
        read = (
            values.reshape(-1, g.channels)[:, block * width : (block + 1) * width][pixels] * inside[..., None]
        )
        read = _pad_to(read.long(), width).view(len(patches), self.area, self.channels)
        return _pad_to(read, channels)

    def kernels(self, weight: Tensor, block: int, outputs: range, channels: int) -> Tensor:
        """[outputs, shifts, channels] of a block's weights, with zeros for all that lies beyond them."""
        down, across, first = self.down, self.across, block * self.out_channels
        given = weight[first + outputs.start : first + min(outputs.stop, self.out_channels)]
        sizes = (len(down.shifts), len(across.shifts), len(down.phases), len(across.phases), self.merged)
        kernels = torch.zeros(len(outputs), *sizes, weight.shape[3], dtype=weight.dtype)
        output = torch.arange(len(given)).view(-1, 1, 1)
        group = (output + outputs.start) // (self.out_channels // self.merged)
        (shift_y, phase_y), (shift_x, phase_x) = down.tap_indices, across.tap_indices
        kernels[output, shift_y[:, None], shift_x, phase_y[:, None], phase_x, group] = given
        return _pad_to(kernels.view(len(outputs), len(self.shifts), self.channels), channels)

    def join(self, values: Tensor) -> Tensor:
        """[samples, out_size], from [blocks, patches, a tile's outputs, out_channels] with padding."""
        g, down, across = self.geometry, self.down, self.across
        shape = (self.blocks, self.samples, down.tiles, across.tiles, down.tile, across.tile, -1)
        tiles = values[:, : self.count, :, : self.out_channels].reshape(shape).permute(1, 2, 4, 3, 5, 0, 6)
        images = tiles.reshape(self.samples, down.tiles * down.tile, across.tiles * across.tile, -1)
        return images[:, : g.out_height, : g.out_width, : g.out_channels].reshape(self.samples, -1)


def _tilings(down: Axis, across: Axis) -> Iterator[tuple[Axis, Axis]]:
    """From the whole image down to one output, each time with a shorter longer side."""
    yield down, across
    while max(down.tile, across.tile) > 1:
        if down.tile >= across.tile:
            down = replace(down, tile=largest_piece(down.outputs, down.tile * 3 // 4))
        else:
            across = replace(across, tile=largest_piece(across.outputs, across.tile * 3 // 4))
        yield down, across


def _pad_to(values: Tensor, size: int) -> Tensor:
    missing = size - values.shape[-1]
    return F.pad(values, (0, missing)) if missing else values
