"""Plaintexts modulo a prime as two rows of slots, in SEAL's order, and integers under several primes."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from secinfer.crypto.parameters import DEGREE
from secinfer.ops import polynomials

ROW = DEGREE // 2


@cache
def _places() -> tuple[Tensor, Tensor]:
    """Each slot's place in the transform, and each place's slot. Slot i is the value at root^(3^i)."""
    powers = [pow(3, slot, 2 * DEGREE) for slot in range(ROW)]
    halves = [power // 2 for power in powers] + [DEGREE - 1 - power // 2 for power in powers]
    digits = DEGREE.bit_length() - 1
    places = torch.tensor([int(f"{half:0{digits}b}"[::-1], 2) for half in halves])
    return places, places.argsort()


def encode(slots: Tensor, prime: int) -> Tensor:
    """Coefficients, from signed integers [..., DEGREE]."""
    values = slots.reshape(-1, DEGREE).index_select(1, _places()[1]).long()
    residues = polynomials.to_residues(values[:, None], [prime])
    return polynomials.transform(residues, [prime], inverse=True).view(slots.shape)


def decode(coefficients: Tensor, prime: int) -> Tensor:
    """Slots, from [count, DEGREE]."""
    return polynomials.transform(coefficients[:, None], [prime])[:, 0].index_select(1, _places()[0])


def join(residues: Tensor, primes: Sequence[int]) -> Tensor:
    """Modulo 2^64, the integers with those residues [rows, primes, count]. Each is within a third of the
    primes' product from zero, so floats tell how many times the product must be taken off."""
    product = math.prod(primes)
    inverses = [pow(product // prime, -1, prime) for prime in primes]
    digits = polynomials.multiply_add(residues, inverses, torch.zeros_like(residues), primes)
    turns = (digits / torch.tensor(primes, dtype=torch.float64)[:, None]).sum(1).round().long()
    cofactors = torch.tensor([_wrap(product // prime) for prime in primes])
    return (digits * cofactors[:, None]).sum(1) - turns * _wrap(product)


def _wrap(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
