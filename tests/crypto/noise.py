"""The noise that the owner of the secret key can see in a ciphertext."""

import math

import torch

from secinfer.ops import polynomials


def noise_of(owner, c0, c1, modulus, positions=None):
    """Float [count, positions], from coefficients [count, primes, ...]. c0 holds only those positions."""
    primes = owner._scheme.primes
    c1 = polynomials.transform(c1 % torch.tensor(primes)[:, None], primes)
    product = polynomials.multiply_add(c1, owner._secret[:-1], torch.zeros_like(c1), primes)
    product = polynomials.transform(product, primes, inverse=True)
    phases = (c0 + (product if positions is None else product[:, :, positions])).transpose(1, 2)
    q = math.prod(primes)
    units = [q // prime * pow(q // prime, -1, prime) for prime in primes]
    values = (sum(map(int.__mul__, residues, units)) for residues in phases.flatten(0, 1).tolist())
    noise = [((value * modulus + q // 2) % q - q // 2) / modulus for value in values]
    return torch.tensor(noise, dtype=torch.float64).view(phases.shape[:2])
