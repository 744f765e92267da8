"""The ways in which the CPU can compute a convolution, and the choice of the quickest.

Work is counted in multiply-adds of whole words. A core does about 16 a cycle in 32 bits, and 4 in 64.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from secinfer.ops.geometry import Geometry

PANEL_BYTES = 64

_NARROW_WORK = 0.5
# The rest are in 32-bit multiply-adds, of which a 64-bit one is worth four.
_PANEL_WORK, _THIN_PANEL_WORK = 128, 512  # to start and store one pixel's panel
_POINT_WORK = 1.5  # for each byte of a point, on its way in or out
_COPY_WORK, _STRIDED_COPY_WORK = 4, 40  # for each element
_WEIGHT_WORK = 0.5  # to read a byte of weights, which a few samples share
_MOST_PATCH_BYTES = 40 << 20  # of a layer's weights, where they grow fourfold


class Patch(NamedTuple):
    """A method of csrc/kernels/patches.h, which gives side x side outputs of a 3x3 convolution."""

    side: int
    taps: tuple[tuple[int, int, int], ...]  # what each point along a line takes of the three weights
    lost_bits: int  # at the top of the ring
    input_growth: int  # in bits

    @property
    def points(self) -> int:
        return len(self.taps) ** 2

    @property
    def weight_growth(self) -> int:
        return (max(sum(map(abs, row)) for row in self.taps) ** 2).bit_length()


PATCHES = (
    Patch(2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 2, 3),
    Patch(3, ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)), 0, 4),
    Patch(4, ((-9, 0, 0), (-9, -9, -9), (1, -1, 1), (1, 2, 4), (4, 2, 1), (0, 0, 9)), 2, 9),
)


class Method(NamedTuple):
    """If `narrow`, inputs and weights fit half a word, and are multiplied as such."""

    narrow: bool
    patch: Patch | None  # or else tap by tap
    folded: int  # how many pixels side by side count as one, to fill a panel with few channels
    products: int  # for one sample, without those that only fill a panel or a patch
    work: float  # for one sample
    weight_bytes: int  # as the kernel wants them


@lru_cache(maxsize=4096)
def choose_method(
    g: Geometry, word_bytes: int, bits: int, input_bits: int = 64, weight_bits: int = 64
) -> Method:
    """For a result modulo 2^bits, of inputs and weights that fit so many signed bits."""
    half = 4 * word_bytes
    methods = list(_tap_by_tap(g, word_bytes, narrow=False))
    if max(input_bits, weight_bits) <= half and not (word_bytes == 4 and g.depthwise):
        methods += _tap_by_tap(g, word_bytes, narrow=True)
    plain = g.kernel == (3, 3) and g.stride == g.dilation == (1, 1) and g.groups == 1
    for patch in PATCHES:
        if plain and min(bits, 2 * half) + patch.lost_bits <= 2 * half:
            widest = max(input_bits + patch.input_growth, weight_bits + patch.weight_growth)
            methods += _by_patches(g, word_bytes, patch, narrow=word_bytes == 8 and widest <= half)
    byte_work = _in_words(_WEIGHT_WORK, word_bytes)
    return min(methods, key=lambda method: method.work + byte_work * method.weight_bytes)


def joined(g: Geometry, panel: int) -> Geometry:
    """With thin groups joined into block-diagonal ones that fill a panel of so many outputs."""
    most = max(panel // (g.out_channels // g.groups), 1)
    return replace(g, groups=g.groups // max(n for n in range(1, most + 1) if g.groups % n == 0))


def widened(g: Geometry, panel: int, folded: int) -> Geometry:
    """The same map, as the kernel that goes tap by tap sees it. Its rows may run on past the true ones."""
    if g.depthwise and g.channels >= panel:
        return g
    return replace(
        joined(g, panel),
        out_width=-(-g.out_width // folded),
        out_channels=g.out_channels * folded,
        kernel=(g.kernel[0], g.kernel[1] + (folded - 1) * g.stride[1]),
        stride=(g.stride[0], g.stride[1] * folded),
    )


def _tap_by_tap(g: Geometry, word_bytes: int, *, narrow: bool) -> Iterator[Method]:
    panel, paired = PANEL_BYTES // word_bytes, narrow and word_bytes == 4
    gapless = g.dilation[1] == 1 and g.stride[1] <= g.kernel[1]
    folds = gapless and g.out_channels < panel and joined(g, panel).groups == 1
    products = g.taps_inside * g.out_channels * (g.channels // g.groups)
    for folded in range(1, min(panel, g.out_width) + 1 if folds else 2):
        wide = widened(g, panel, folded)
        groups, depth = 1 if wide.depthwise else wide.groups, wide.channels // wide.groups
        outputs = wide.out_channels // groups
        panels, words = groups * -(-outputs // panel), -(-depth // 2) if paired else depth
        pixel_work = panels * (_THIN_PANEL_WORK if outputs < panel else _PANEL_WORK)
        pairing = paired * g.in_size * (_STRIDED_COPY_WORK if depth % 2 else _COPY_WORK)
        cropping = (wide.out_size != g.out_size) * g.out_size * _COPY_WORK
        work = wide.taps_inside * panels * panel * words * (_NARROW_WORK if narrow and not paired else 1)
        work += _in_words(wide.out_height * wide.out_width * pixel_work + pairing + cropping, word_bytes)
        weight_bytes = panels * math.prod(wide.kernel) * words * PANEL_BYTES
        yield Method(narrow, None, folded, products, work, weight_bytes)


def _by_patches(g: Geometry, word_bytes: int, patch: Patch, *, narrow: bool) -> Iterator[Method]:
    panel, input_bytes = PANEL_BYTES // word_bytes, 4 if narrow else word_bytes
    pairs = g.channels * (g.out_channels + -g.out_channels % panel)
    weight_bytes = patch.points * pairs * word_bytes
    fills_panels = g.out_channels >= panel and g.channels * input_bytes >= PANEL_BYTES
    if fills_panels and (patch.side == 2 or weight_bytes <= _MOST_PATCH_BYTES):
        points = patch.points * -(-g.out_height // patch.side) * -(-g.out_width // patch.side)
        moved = g.channels * input_bytes + g.out_channels * word_bytes
        work = points * (pairs * (_NARROW_WORK if narrow else 1) + _in_words(moved * _POINT_WORK, word_bytes))
        products = g.out_size * g.channels * patch.points // patch.side**2
        yield Method(narrow, patch, 1, products, work, weight_bytes)


def _in_words(work: float, word_bytes: int) -> float:
    return work * (4 / word_bytes) ** 2
