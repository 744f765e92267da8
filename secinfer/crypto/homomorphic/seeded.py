"""Ciphertexts and keys on their way to the server: c1 comes from a public seed, so only c0 travels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.crypto.generator import Generator
from secinfer.crypto.parameters import DEGREE
from secinfer.ops import polynomials


def send(ciphertexts: Tensor, secret: Tensor, primes: Sequence[int], public: Generator) -> Tensor:
    """Transformed ciphertexts as words. Each gets the seed's c1, and keeps its c0 + c1 s and so its noise."""
    c0, c1 = ciphertexts
    c0 = polynomials.multiply_add(c1 - _uniform(public, len(c1), primes), secret, c0, primes)
    packed = [
        polynomials.switch_down(c0[:, at : at + 1].contiguous(), [prime], prime.bit_length())
        for at, prime in enumerate(primes)
    ]
    return torch.cat([words.view(-1) for words in packed])


def receive(words: Tensor, count: int, primes: Sequence[int], public: Generator) -> Tensor:
    """What `send` sent. Any words of the right number are valid ciphertexts."""
    ciphertexts = torch.empty(2, count, len(primes), DEGREE, dtype=torch.int64)
    sizes = [count * polynomials.packed_words(DEGREE, prime.bit_length()) for prime in primes]
    for at, (prime, part) in enumerate(zip(primes, words.split(sizes), strict=True)):
        residues = polynomials.switch_up(part.view(count, -1), [prime], prime.bit_length(), DEGREE)
        ciphertexts[0, :, at : at + 1] = residues
    ciphertexts[1] = _uniform(public, count, primes)
    return ciphertexts


def _uniform(public: Generator, count: int, primes: Sequence[int]) -> Tensor:
    """Reduced from a word for each prime and one to spare, which leaves a bias below 2^-64."""
    return polynomials.to_residues(public.uniform((count, len(primes) + 1, DEGREE), torch.int64), primes)
