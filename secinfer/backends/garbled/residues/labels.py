"""Label tensors, and the operations on them that need no table (Dash, section 5.2)."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.moduli import PRIMES, label_digits
from secinfer.crypto.generator import Generator
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS
from secinfer.ops import ring
from secinfer.ops.digits import DigitConvolution, reduce, require_terms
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
        self._layers = [DigitConvolution(geometry, weight, p) for p in base.primes]

    def __call__(self, x: Tensor) -> Tensor:
        out = x.new_empty(self._base.digits, self._size)
        for layer, span in zip(self._layers, self._base.spans.values(), strict=True):
            layer(x[span], out[span])
        return out


def combine(sources: Sequence[Tensor], coefficients: Sequence[int], base: Base) -> Tensor:
    """The sum of the sources, each times a public integer."""

    def total(p: int, span: slice) -> Tensor:
        require_terms(len(sources), (p - 1) ** 2, p)
        return ring.combine([x[span].int() for x in sources], [c % p for c in coefficients], None)

    return _reduced(total, torch.empty_like(sources[0]), base)


def gather(sources: Sequence[Tensor], index: Tensor, base: Base) -> Tensor:
    """As `secinfer.ops.ring.gather`."""

    def total(p: int, span: slice) -> Tensor:
        require_terms(len(index), p - 1, p)
        return ring.gather([x[span].int() for x in sources], index)

    return _reduced(total, sources[0].new_empty(base.digits, index.shape[1]), base)


def add_bias(zeros: Tensor, bias: Tensor, offsets: Tensor, base: Base) -> None:
    """A + x D is also (A - b D) + (x + b) D, so only the labels of zero move. The bias repeats."""
    negated = -bias.to(zeros.device, torch.int64)

    def step(p: int, span: slice) -> Tensor:
        return offsets[p, : label_digits(p), None] * (negated % p).int()

    steps = _reduced(step, zeros.new_empty(base.digits, len(bias)), base)
    zeros.view(base.digits, -1, len(bias)).add_(steps[:, None])
    torch.minimum(
        zeros, zeros - _moduli(base).to(zeros.device), out=zeros
    )  # one below its prime wraps around


def restrict(x: Tensor, base: Base, part: Base) -> Tensor:
    """The labels modulo some of the base's primes."""
    return x if part == base else torch.cat([x[base.spans[p]] for p in part.primes])


def _reduced(words: Callable[[int, slice], Tensor], out: Tensor, base: Base) -> Tensor:
    for p, span in base.spans.items():
        reduce(words(p, span), p, out[span])
    return out


@cache
def _moduli(base: Base) -> Tensor:
    return torch.tensor([[p] for p in base.primes for _ in range(label_digits(p))], dtype=torch.uint8)
