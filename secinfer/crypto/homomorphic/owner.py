"""The client's side: SEAL makes the keys, encrypts and decrypts."""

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
        context, primes = seal_context(self._scheme, modulus), self._scheme.primes[: reply.level]
        decryptor = seal.Decryptor(context, serial.to_secret_key(context, self._secret))
        c0, c1 = (part.contiguous() for part in words.split(list(reply.words(len(positions))), dim=1))
        ciphertexts = torch.zeros(2, len(words), len(primes), DEGREE, dtype=torch.int64)
        ciphertexts[0, :, :, positions] = polynomials.switch_up(c0, primes, reply.c0_bits, len(positions))
        ciphertexts[1] = polynomials.switch_up(c1, primes, reply.c1_bits, DEGREE)
        plaintexts = torch.zeros(len(words), DEGREE, dtype=torch.int64)
        for parts, into in zip(ciphertexts.unbind(1), plaintexts, strict=True):
            serial.from_plaintext(decryptor.decrypt(serial.to_ciphertext(context, parts)), into)
        return plaintexts.index_select(1, positions)
