"""The client's side: SEAL makes the keys and encrypts.

Decryption is native: it rounds only the coefficients that came back, in constant time, and without the GIL.
"""

from collections.abc import Sequence

import seal
import torch
from torch import Tensor

from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.homomorphic import seeded, serial
from secinfer.crypto.homomorphic.scheme import Reply, Scheme, seal_context
from secinfer.crypto.parameters import DEGREE
from secinfer.ops import polynomials


class KeyOwner:
    """A fresh secret key, which serves every plain modulus. Its `Evaluator` must read all words in order."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._generator = seal.KeyGenerator(seal_context(scheme))
        self._secret = torch.empty(scheme.count + 1, DEGREE, dtype=torch.int64)
        serial.from_secret_key(self._generator.secret_key(), self._secret)
        self._seed = fresh_seed()
        self._public = Generator(self._seed)

    def keys(self, steps: Sequence[int]) -> Tensor:
        """The first words: the seed, an encryption of zero as the public key, and a key for each rotation."""
        scheme = self._scheme
        words = [self._seed.view(torch.int64), self.encrypt(torch.zeros(1, DEGREE, dtype=torch.int64), 65537)]
        for step in steps:
            keys = seal.GaloisKeys()
            self._generator.create_galois_keys([step], keys)
            key = torch.empty(2, scheme.count, scheme.count + 1, DEGREE, dtype=torch.int64)
            serial.from_rotation_key(keys, step, key)
            words.append(seeded.send(key, self._secret, scheme.key_primes, self._public))
        return torch.cat(words)

    def encrypt(self, plaintexts: Tensor, modulus: int) -> Tensor:
        """Words, from coefficients [count, DEGREE] below the modulus."""
        context, primes = seal_context(self._scheme, modulus), self._scheme.primes
        encryptor = seal.Encryptor(context, serial.to_secret_key(context, self._secret))
        ciphertexts = torch.empty(2, len(plaintexts), len(primes), DEGREE, dtype=torch.int64)
        for plaintext, into in zip(plaintexts, ciphertexts.unbind(1), strict=True):
            serial.from_ciphertext(encryptor.encrypt_symmetric(serial.to_plaintext(context, plaintext)), into)
        transformed = polynomials.transform(ciphertexts, primes)
        return seeded.send(transformed, self._secret[:-1], primes, self._public)

    def decrypt(self, words: Tensor, positions: Tensor, modulus: int, reply: Reply) -> Tensor:
        """The coefficients at `positions`, from `Evaluator.conceal`'s [count, words] or any others."""
        primes = self._scheme.primes[: reply.level]
        c0, c1 = (part.contiguous() for part in words.split(list(reply.words(len(positions))), dim=1))
        c1 = polynomials.transform(polynomials.switch_up(c1, primes, reply.c1_bits, DEGREE), primes)
        product = polynomials.multiply_add(c1, self._secret[: reply.level], torch.zeros_like(c1), primes)
        phases = polynomials.transform(product, primes, inverse=True).index_select(2, positions)
        phases += polynomials.switch_up(c0, primes, reply.c0_bits, len(positions))
        return _nearest(polynomials.switch_down(phases, primes, 64), modulus)


def _nearest(fractions: Tensor, modulus: int) -> Tensor:
    """round(fractions modulus / 2^64), modulo an odd number or a power of two."""
    if modulus % 2:
        return polynomials.switch_up(fractions, [modulus], 64, fractions.shape[1])[:, 0]
    shift = 65 - modulus.bit_length()
    return fractions.add_(1 << shift - 1).bitwise_right_shift_(shift).bitwise_and_(modulus - 1)
