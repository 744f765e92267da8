"""Label tensors, and the operations on them that need no table (Dash, section 5.2)."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.moduli import PRIMES, label_digits
from secinfer.crypto.generator import Generator
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS
from secinfer.ops import digits
from secinfer.ops.geometry import Geometry
from secinfer.ops.residues import MODULI

_FRACTION_BITS = 56  # for each digit of an offset, which leaves 49 to spare


def draw_offsets(generator: Generator, boolean_offset: Tensor) -> Tensor:
    """One circuit's offset for every prime, as `secinfer.ops.residues.garble` takes them."""
    primes = torch.tensor(PRIMES[1:])
    fractions = generator.uniform([len(primes), label_digits(3)], torch.int64) & (1 << _FRACTION_BITS) - 1
    offsets = torch.zeros(MODULI, LABEL_DIGITS, dtype=torch.uint8)
    offsets[primes, : label_digits(3)] = (fractions * primes[:, None] >> _FRACTION_BITS).to(torch.uint8)
    offsets[:, 0] = 1  # so that a wire's labels all differ in colour
    offsets[0, :LABEL_BYTES] = boolean_offset.cpu().view(torch.uint8)
    offsets[2] = (boolean_offset.cpu()[:, None] >> torch.arange(64) & 1).flatten()
    return offsets


class ResidueConvolution:
    """One product of bytes for each prime, with a label's digits in place of a batch's samples."""

    def __init__(self, geometry: Geometry, weight: Tensor, base: Base, device: torch.device) -> None:
        self._base, self._size, weight = base, geometry.out_size, weight.to(device)
        self._layers = [digits.DigitConvolution(geometry, weight, p) for p in base.primes]

    def __call__(self, x: Tensor) -> Tensor:
        out = x.new_empty(self._base.digits, self._size)
        for layer, span in zip(self._layers, self._base.spans.values(), strict=True):
            layer(x[span], out[span])
        return out


def combine(sources: Sequence[Tensor], coefficients: Sequence[int], base: Base) -> Tensor:
    """The sum of the sources, each times a public integer."""

    factors = torch.tensor([[c % p for c in coefficients] for p in base.primes], dtype=torch.uint8)
    rows = _rows(base)
    return digits.combine(sources, factors[rows.prime], rows.modulus, torch.empty_like(sources[0]))


def gather(sources: Sequence[Tensor], index: Tensor, base: Base) -> Tensor:
    """As `secinfer.ops.ring.gather`."""
    joined = sources[0] if len(sources) == 1 else torch.cat(list(sources), dim=1)
    return digits.gather(joined, index, _rows(base).modulus)


def add_bias(zeros: Tensor, bias: Tensor, offsets: Tensor, base: Base) -> None:
    """A + x D is also (A - b D) + (x + b) D, so only the labels of zero move. The bias repeats."""
    rows = _rows(base)
    negated = _negated(bias.cpu().long(), base)[rows.prime]
    offset = offsets.cpu().take(rows.offset)
    factors = torch.stack([torch.ones_like(offset), offset], dim=1)
    digits.combine([zeros, negated.to(zeros.device)], factors, rows.modulus, out=zeros)


def restrict(x: Tensor, base: Base, part: Base) -> Tensor:
    """The labels modulo some of the base's primes."""
    return torch.cat([x[base.spans[p]] for p in part.primes])


def _negated(numbers: Tensor, base: Base) -> Tensor:
    """-x modulo each prime, from its bytes and its sign, because a division's time depends on its operand."""
    parts = torch.cat([numbers.contiguous().view(torch.uint8).view(-1, 8).T, (numbers < 0)[None]])
    factors = [[*(-(256**at) % p for at in range(8)), 256**8 % p] for p in base.primes]
    moduli = torch.tensor(base.primes, dtype=torch.uint8)[:, None]
    sources = parts[:, None].expand(-1, len(moduli), -1).contiguous().unbind()
    return digits.combine(sources, moduli.new_tensor(factors), moduli, torch.empty_like(sources[0]))


class _Rows(NamedTuple):
    """For each row of a base's label tensor."""

    prime: Tensor  # its position in the base
    modulus: Tensor  # uint8 [digits, 1]
    offset: Tensor  # the position of its digit in the flattened offsets


@cache
def _rows(base: Base) -> _Rows:
    rows = [(at, p, p * LABEL_DIGITS + i) for at, p in enumerate(base.primes) for i in range(label_digits(p))]
    prime, modulus, offset = torch.tensor(rows).T.contiguous()
    return _Rows(prime, modulus.to(torch.uint8)[:, None], offset)
