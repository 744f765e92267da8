"""Polynomials modulo X^degree + 1 and a product of primes, as int64 residues [..., primes, degree].

That is SEAL's layout, and the transform is SEAL's too. Each modulus is below 2^60.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.ops.library import fakes, kernels


def transform(x: Tensor, primes: Sequence[int], *, inverse: bool = False) -> Tensor:
    """From coefficients to the values at the roots, where products go element by element; or back."""
    result: Tensor = kernels.transform.default(x, primes, inverse)
    return result


def multiply_accumulate(x: Tensor, weights: Tensor, positions: Tensor, primes: Sequence[int]) -> Tensor:
    """out[r, o] = the sum over t of x[r, t] * weights[o, t], where x and the result are transformed.

    A weight polynomial is given by its signed coefficients at `positions`, and is zero elsewhere.
    """
    result: Tensor = kernels.multiply_accumulate.default(x, weights, positions, primes)
    return result


def multiply_add(x: Tensor, y: Tensor | Sequence[int], z: Tensor, moduli: Sequence[int]) -> Tensor:
    """x * y + z, element by element. x may be a difference of residues.

    y is [moduli, count], or a public integer for each modulus.
    """
    if not isinstance(y, Tensor):
        factors = torch.tensor([factor % modulus for factor, modulus in zip(y, moduli, strict=True)])
        y = factors[:, None].expand(x.shape[-2:]).contiguous()
    result: Tensor = kernels.multiply_add.default(x, y, z, moduli)
    return result


def to_residues(integers: Tensor, moduli: Sequence[int]) -> Tensor:
    """[rows, moduli, count], from [rows, words, count] in two's complement with the lowest word first."""
    result: Tensor = kernels.to_residues.default(integers, moduli)
    return result


def small_noise(random: Tensor, *, ternary: bool) -> Tensor:
    """For each random word, -1, 0 or 1; or else the difference of two sums of 21 bits, as SEAL's noise is."""
    result: Tensor = kernels.small_noise.default(random, ternary)
    return result


def packed_words(count: int, bits: int) -> int:
    return (count * bits + 63) // 64


def switch_down(x: Tensor, primes: Sequence[int], bits: int) -> Tensor:
    """round(x * 2^bits / q), from [rows, primes, count] to [rows, packed words]. q is the primes' product.

    A residue may be off by its prime either way.
    """
    result: Tensor = kernels.switch_down.default(x, primes, bits)
    return result


def switch_up(packed: Tensor, primes: Sequence[int], bits: int, count: int) -> Tensor:
    """round(v * q / 2^bits) for each packed v: valid residues, whatever the words are.

    It undoes `switch_down` exactly for one prime below 2^bits.
    """
    result: Tensor = kernels.switch_up.default(packed, primes, bits, count)
    return result


@fakes("transform", "multiply_add", "small_noise")
def _alike(x: Tensor, *rest: object) -> Tensor:
    return torch.empty_like(x)


@fakes("multiply_accumulate")
def _multiply_accumulate(x: Tensor, weights: Tensor, positions: Tensor, primes: list[int]) -> Tensor:
    return x.new_empty(x.shape[0], weights.shape[0], *x.shape[2:])


@fakes("to_residues")
def _to_residues(integers: Tensor, moduli: list[int]) -> Tensor:
    return integers.new_empty(integers.shape[0], len(moduli), integers.shape[2])


@fakes("switch_down")
def _switch_down(x: Tensor, primes: list[int], bits: int) -> Tensor:
    return x.new_empty(x.shape[0], packed_words(x.shape[2], bits))


@fakes("switch_up")
def _switch_up(packed: Tensor, primes: list[int], bits: int, count: int) -> Tensor:
    return packed.new_empty(packed.shape[0], len(primes), count)
