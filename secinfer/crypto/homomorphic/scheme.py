"""The moduli, and the bounds on noise that they follow from. docs/packing.md derives them.

The noise of a ciphertext (c0, c1) of m modulo t is c0 + c1 s - m q/t modulo q. Every bound is a worst case.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import seal

from secinfer.crypto.parameters import DEGREE, LARGEST_NOISE, SEED_BYTES
from secinfer.ops.polynomials import packed_words

WIDEST_PLAIN = 59
"""SEAL's moduli stop at 60 bits, and 2^59 has that many."""

FRESH_NOISE = LARGEST_NOISE + 1
"""Of a secret-key encryption, with the rounding of m q/t."""

_CONCEALING_NOISE = 2 * DEGREE * LARGEST_NOISE + 1  # e u + e' s, and the rounding of the mask
_DEGREE_BITS = DEGREE.bit_length() - 1
_MOST_BITS: int = seal.CoeffModulus.MaxBitCount(DEGREE, seal.sec_level_type.tc128)
_IDLE_SPECIAL_BITS = 20


@dataclass(frozen=True, order=True)
class Scheme:
    """A ciphertext modulus q of `count` primes. SEAL always sets one more aside for rotations."""

    count: int
    prime_bits: int
    special_bits: int = _IDLE_SPECIAL_BITS

    @staticmethod
    def least(bits: int) -> "Scheme | None":
        """The cheapest with that many bits and no rotations. Sizes are few, so that layers share keys."""
        count = max(-(-bits // 60), 2)
        scheme = Scheme(count, max(-(-bits // (2 * count)) * 2, 40))
        return scheme if scheme.bits + scheme.special_bits <= _MOST_BITS else None

    @property
    def bits(self) -> int:
        return self.count * self.prime_bits

    @property
    def key_primes(self) -> tuple[int, ...]:
        return find_primes((self.prime_bits,) * self.count + (self.special_bits,))

    @property
    def primes(self) -> tuple[int, ...]:
        return self.key_primes[:-1]

    @property
    def rotation_noise(self) -> int:
        """What a rotation adds: its key's noise over the special prime, rounding, and an encrypted zero."""
        return self.count * DEGREE * LARGEST_NOISE // 2 + DEGREE + FRESH_NOISE

    @property
    def ciphertext_words(self) -> int:
        """On the wire, where c1 is left to a seed."""
        return self.count * packed_words(DEGREE, self.prime_bits)

    def key_words(self, rotations: int) -> int:
        """The seed, the public key and that many rotation keys."""
        part = self.ciphertext_words + packed_words(DEGREE, self.special_bits)
        return SEED_BYTES // 8 + self.ciphertext_words + rotations * self.count * part


ROTATING_SCHEMES = (Scheme(2, 58, 60), Scheme(3, 54, 56), Scheme(4, 43, 46))
"""For each count, the widest primes that leave the special one two bits more, as `rotation_noise` assumes."""


def flood_bits(noise: int, margin: int) -> int:
    """A flood is uniform from -2^bits to 2^bits: `margin` bits above a re-randomised result's noise."""
    return (noise + _CONCEALING_NOISE).bit_length() + margin


def modulus_bits(plain_bits: int, flood: int) -> int:
    """What q needs so that the flood stays within a quarter of q/t."""
    return plain_bits + flood + 2


@dataclass(frozen=True)
class Reply:
    """How results modulo t <= 2^plain_bits are flooded and sent back.

    Decryption is right below half of q/t. The flood takes 1/4 of that unit, the switch of c0 1/16, the
    switch of c1 1/8, the return to SEAL's primes 1/32, and decryption's 64-bit fractions 1/64.
    """

    scheme: Scheme
    plain_bits: int
    flood_bits: int

    @property
    def c0_bits(self) -> int:
        return self.plain_bits + 3

    @property
    def c1_bits(self) -> int:
        return self.plain_bits + _DEGREE_BITS + 2

    @cached_property
    def level(self) -> int:
        """The primes that decryption needs."""
        return -(-(self.plain_bits + _DEGREE_BITS + 4) // self.scheme.prime_bits)

    def words(self, used: int) -> tuple[int, int]:
        """Of c0, whose other coefficients stay with the server, and of c1."""
        return packed_words(used, self.c0_bits), packed_words(DEGREE, self.c1_bits)


@cache
def find_primes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Distinct primes that are 1 modulo 2 DEGREE, the largest that have those numbers of bits."""
    return tuple(prime.value() for prime in seal.CoeffModulus.Create(DEGREE, sizes))


@lru_cache(maxsize=32)
def seal_context(scheme: Scheme, plain_modulus: int = 65537) -> seal.SEALContext:
    """Keys and rotations do not depend on the plain modulus, but SEAL wants one that gives slots."""
    parameters = seal.EncryptionParameters(seal.scheme_type.bfv)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([seal.Modulus(prime) for prime in scheme.key_primes])
    parameters.set_plain_modulus(plain_modulus)
    context = seal.SEALContext(parameters, True, seal.sec_level_type.tc128)
    if not context.parameters_set():
        raise ValueError(f"SEAL refuses {scheme}: {context.parameter_error_message()}")
    return context
