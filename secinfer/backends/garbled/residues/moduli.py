"""The length of a label modulo each prime, as csrc/residues/moduli.h works it out too."""

import itertools
from functools import cache

from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS, OFFSET_ENTROPY_BITS
from secinfer.ops.residues import MODULI

PRIMES = tuple(n for n in range(2, MODULI) if all(n % divisor for divisor in range(2, n)))
"""Those whose digits fit an int8."""


@cache
def label_digits(prime: int) -> int:
    if prime == 2:
        return LABEL_DIGITS
    return 1 + next(n for n in itertools.count() if prime**n >> OFFSET_ENTROPY_BITS)


@cache
def ciphertext_rows(prime: int) -> int:
    """The rows of 16 bytes that a label takes in a table."""
    return 1 if prime ** label_digits(prime) <= 256**LABEL_BYTES else 2


def register_words(prime: int) -> int:
    """Of 16 bits: one for each digit, or a Boolean label's bytes."""
    return LABEL_BYTES // 2 if prime == 2 else label_digits(prime)
