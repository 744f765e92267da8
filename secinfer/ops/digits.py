"""Linear maps modulo a small prime, on uint8 [digits, size] tensors."""

import math
from dataclasses import astuple, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.errors import ResourceError
from secinfer.ops.geometry import Geometry
from secinfer.ops.library import fakes, kernels
from secinfer.ops.ring import Convolution

PANEL, QUAD = 16, 4


def reduce(words: Tensor, prime: int, out: Tensor) -> None:
    """The remainders of int32 words that are not negative. On the CPU it takes constant time."""
    if words.is_cuda:
        out.copy_(words % prime)
    else:
        kernels.reduce_digits.default(words, prime, out)


def require_terms(terms: int, largest: int, prime: int) -> None:
    """A sum is reduced only once, so it must fit an int32."""
    if terms * largest >= 1 << 31:
        raise ResourceError(
            f"A sum of {terms} terms modulo {prime} could overflow 31 bits. "
            "Use a base of smaller primes, or another realization."
        )


class DigitConvolution:
    """A convolution or dense layer modulo the prime, by products of bytes. Its device is the weights'."""

    def __init__(self, geometry: Geometry, weight: Tensor, prime: int) -> None:
        require_terms(math.prod(geometry.weight_shape[1:]), (prime - 1) ** 2, prime)
        self._prime, self._on_tensor_cores = prime, None
        if weight.is_cuda:
            self._on_tensor_cores = Convolution(geometry, (weight % prime).int(), None, weight_bits=8)
            return
        geometry, weight = _widened(geometry, (weight % prime).to(torch.uint8))
        self._fields = [
            n for field in astuple(geometry) for n in (field if isinstance(field, tuple) else [field])
        ]
        rows = weight.reshape(geometry.groups, geometry.out_channels // geometry.groups, -1)
        rows = F.pad(rows, (0, -rows.shape[2] % QUAD, 0, -rows.shape[1] % PANEL))
        self._panels = rows.unflatten(2, (-1, QUAD)).unflatten(1, (-1, PANEL)).transpose(2, 3).contiguous()

    def __call__(self, x: Tensor, out: Tensor) -> None:
        if self._on_tensor_cores:
            reduce(self._on_tensor_cores(x), self._prime, out)
        else:
            kernels.convolve_digits.default(x, self._panels, self._fields, self._prime, out)


def _widened(g: Geometry, weight: Tensor) -> tuple[Geometry, Tensor]:
    """Joins thin groups, as in a depthwise layer, into block-diagonal ones that fill a panel."""
    outputs = g.out_channels // g.groups
    joined = max(n for n in range(1, max(PANEL // outputs, 1) + 1) if g.groups % n == 0)
    is_own = torch.eye(joined, dtype=torch.uint8).view(joined, 1, 1, joined, 1)
    blocks = weight.reshape(-1, joined, outputs, math.prod(g.kernel), 1, g.channels // g.groups)
    return replace(g, groups=g.groups // joined), blocks * is_own


@fakes("convolve_digits", "reduce_digits")
def _only_writes_in_place(*arguments: object) -> None:
    return None
