"""Linear maps modulo a small prime, on uint8 [digits, size] tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.errors import ResourceError
from secinfer.ops import ring
from secinfer.ops.geometry import Geometry
from secinfer.ops.library import fake_in_place, kernels
from secinfer.ops.methods import joined
from secinfer.ops.panels import block_diagonal

PANEL, QUAD = 16, 4


def combine(sources: Sequence[Tensor], factors: Tensor, moduli: Tensor, out: Tensor) -> Tensor:
    """Row by row, the sum of the sources times `factors`, which is [digits, sources], modulo [digits, 1].

    Sources may hold any bytes. A shorter one repeats to fill `out`, which may be the first source.
    """
    if not out.is_cuda:
        kernels.combine_digits.default(sources, factors, moduli, out)
        return out
    total, moduli = torch.zeros_like(out, dtype=torch.int16), moduli.to(out.device)
    for source, factor in zip(sources, factors.to(total).T, strict=True):
        total.view(len(out), -1, source.shape[1]).add_((source * factor[:, None])[:, None])
        total %= moduli
    return out.copy_(total)


def gather(source: Tensor, index: Tensor, moduli: Tensor) -> Tensor:
    """As `secinfer.ops.ring.gather`, with each row modulo its own prime."""
    out = source.new_empty(len(source), index.shape[1])
    if out.is_cuda:
        return out.copy_(ring.gather([source.long()], index) % moduli.to(out.device))
    kernels.gather_digits.default(source, index, moduli, out)
    return out


class DigitConvolution:
    """A convolution or dense layer modulo the prime, by products of bytes. Its device is the weights'."""

    def __init__(self, geometry: Geometry, weight: Tensor, prime: int) -> None:
        depth = math.prod(geometry.weight_shape[1:])
        if depth * (prime - 1) ** 2 >= 1 << 31:  # a sum is reduced only once
            raise ResourceError(
                f"A sum of {depth} terms modulo {prime} could overflow 31 bits. "
                "Use a base of smaller primes, or another realization."
            )
        self._prime, self._on_tensor_cores = prime, None
        if weight.is_cuda:
            self._on_tensor_cores = ring.Convolution(geometry, (weight % prime).int(), None, weight_bits=8)
            return
        wide = joined(geometry, PANEL)
        self._fields = wide.fields
        weight = block_diagonal(geometry, (weight % prime).to(torch.uint8), wide.groups)
        rows = weight.reshape(wide.groups, wide.out_channels // wide.groups, -1)
        rows = F.pad(rows, (0, -rows.shape[2] % QUAD, 0, -rows.shape[1] % PANEL))
        self._panels = rows.unflatten(2, (-1, QUAD)).unflatten(1, (-1, PANEL)).transpose(2, 3).contiguous()

    def __call__(self, x: Tensor, out: Tensor) -> None:
        if self._on_tensor_cores:
            out.copy_(self._on_tensor_cores(x) % self._prime)
        else:
            kernels.convolve_digits.default(x, self._panels, self._fields, self._prime, out)


fake_in_place("convolve_digits", "combine_digits", "gather_digits")
