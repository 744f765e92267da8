"""Lays out weights for the CUDA convolution, as cuda/limbs.h and cuda/atoms.h read them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.ops.geometry import Geometry

STEP_DEPTH = 32
TILE_BYTES = 256  # of one row of a tile's results
FEWEST_TILED_OUTPUTS = 8  # thinner groups would leave most of each tile empty


def count_limbs(bits: int, ring: torch.dtype) -> int:
    """The signed bytes that hold any weight of that many signed bits: 1, 2, 4 or 8."""
    # Two signed bytes reach only 127 * 257, which is short of 2^15 - 1.
    enough = (limbs for limbs in (1, 2, 4) if bits <= max(8, 8 * limbs - 1))
    return min(next(enough, 8), ring.itemsize)


def lay_out_for_gpu(geometry: Geometry, weight: Tensor, bits: int) -> Tensor:
    """int8 [groups, column tiles, steps, limbs, plane], or plain [depth, out channels] for thin groups."""
    groups, outputs = geometry.groups, geometry.out_channels // geometry.groups
    if groups > 1 and outputs < FEWEST_TILED_OUTPUTS:
        return weight.reshape(geometry.out_channels, -1).T.contiguous()

    word_bytes = weight.element_size()
    columns = TILE_BYTES // word_bytes
    rows = weight.reshape(groups, outputs, -1)
    rows = F.pad(rows, (0, -rows.shape[2] % STEP_DEPTH, 0, -outputs % columns))
    tiles, steps = rows.shape[1] // columns, rows.shape[2] // STEP_DEPTH
    limbs = _signed_bytes(rows.contiguous())[..., : count_limbs(bits, weight.dtype)]
    # Four threads take turns at a row's 16-byte chunks, and each puts its own entries side by side.
    turns, chunk = word_bytes // 4, 16 // word_bytes
    split = limbs.view(groups, tiles, columns // 8, 8, steps, 2, turns, 4, chunk, -1)
    group, tile, brick, column, step, half, turn, thread, entry, limb = range(split.dim())
    planes = split.permute(group, tile, step, limb, brick, half, column, thread, turn, entry)
    return planes.contiguous().view(groups, tiles, steps, -1, columns * STEP_DEPTH)


def _signed_bytes(words: Tensor) -> Tensor:
    """Digits from -128 to 127 in base 256, lowest first, along a new last axis."""
    # Adding 128 to every digit makes them the word's own bytes, and flipping their top bits takes it off.
    offsets = int.from_bytes(b"\x80" * words.element_size(), signed=True)
    return (words + offsets).bitwise_xor_(offsets).view(torch.int8).view(*words.shape, -1)
