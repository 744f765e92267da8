"""The server's side: products by its weights, SEAL's rotations, and results that hide the weights.

Products are native because SEAL's skip zero coefficients and refuse a zero plaintext, which would show.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import seal
import torch
from torch import Tensor

from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.homomorphic import seeded, serial
from secinfer.crypto.homomorphic.scheme import Reply, Scheme, seal_context
from secinfer.crypto.parameters import DEGREE, SEED_BYTES
from secinfer.ops import polynomials


class Evaluator:
    """Works under one `KeyOwner`'s keys, and counts in `made` each operation on one ciphertext.

    It calls `pause` before each batch of products, which may raise an error to end a long job early.
    """

    def __init__(
        self,
        scheme: Scheme,
        steps: Sequence[int],
        keys: Tensor,
        made: Counter[str],
        pause: Callable[[], object] = lambda: None,
    ) -> None:
        self._scheme, self._primes, self._made, self._pause = scheme, scheme.primes, made, pause
        self.random = Generator(fresh_seed())
        seed, public_key, rotations = keys.tensor_split([SEED_BYTES // 8, scheme.key_words(0)])
        self._public = Generator(seed.view(torch.uint8))
        self._public_key = self.read(public_key)
        self._context = seal_context(scheme)
        self._rotation_keys = {
            step: serial.to_rotation_key(
                self._context, step, seeded.receive(words, scheme.count, scheme.key_primes, self._public)
            )
            for step, words in zip(steps, rotations.chunk(len(steps)) if steps else (), strict=True)
        }
        self._zero = self.transform(self._public_key, inverse=True)

    def read(self, words: Tensor) -> Tensor:
        """Transformed ciphertexts, from what `KeyOwner.encrypt` gave."""
        return seeded.receive(words, len(words) // self._scheme.ciphertext_words, self._primes, self._public)

    def transform(self, x: Tensor, *, inverse: bool = False) -> Tensor:
        return polynomials.transform(x.contiguous(), self._primes, inverse=inverse)

    def multiply_accumulate(self, ciphertexts: Tensor, weights: Tensor, positions: Tensor) -> Tensor:
        """From [2, rows, terms] and [outputs, terms, positions] to [2, rows, outputs], both transformed."""
        self._pause()
        rows, (outputs, terms, _) = ciphertexts.shape[1], weights.shape
        self._made.update(products=rows * outputs * terms, additions=rows * outputs * (terms - 1))
        sums = polynomials.multiply_accumulate(ciphertexts.flatten(0, 1), weights, positions, self._primes)
        return sums.view(2, rows, *sums.shape[1:])

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """Of two batches [2, count]."""
        self._made.update(additions=x.shape[1])
        return self._add(x, y)

    def rotate(self, ciphertexts: Tensor, step: int, kind: str) -> Tensor:
        """Turn the slots of a batch [2, count] of coefficients to the left, or swap their rows at step 0."""
        self._made[kind] += ciphertexts.shape[1]
        # SEAL raises an error for a c1 of zero, which zero weights give.
        rotated = self._add(ciphertexts, self._zero.expand_as(ciphertexts))
        evaluator, key = seal.Evaluator(self._context), self._rotation_keys[step]
        for parts in rotated.unbind(1):
            ciphertext = serial.to_ciphertext(self._context, parts)
            if step:
                evaluator.rotate_rows_inplace(ciphertext, step, key)
            else:
                evaluator.rotate_columns_inplace(ciphertext, key)
            serial.from_ciphertext(ciphertext, parts)
        return rotated

    def conceal(
        self, results: Tensor, positions: Tensor, masks: Tensor, modulus: int, reply: Reply
    ) -> Tensor:
        """[count, words] that tell the key's owner only each result plus its mask, at `positions`.

        `results` is transformed [2, count], and `masks` is [count, positions], below the plain modulus.
        """
        c0, c1 = self._rerandomise(results)
        flood = self.integers(*masks.shape, bits=reply.flood_bits)
        c0 = c0.index_select(2, positions) + polynomials.to_residues(flood, self._primes)
        c0 = self._add_plain(c0, masks, modulus)
        parts = ((c0, reply.c0_bits), (c1, reply.c1_bits))
        return torch.cat([polynomials.switch_down(part, self._primes, bits) for part, bits in parts], dim=1)

    def integers(self, rows: int, count: int, *, bits: int) -> Tensor:
        """Secret and uniform from -2^bits up to 2^bits, as [rows, words, count]."""
        words = self.random.uniform((rows, bits // 64 + 1, count), torch.int64)
        words[:, -1] >>= 63 - bits % 64
        return words

    def _add(self, x: Tensor, y: Tensor) -> Tensor:
        return polynomials.multiply_add(x.contiguous(), [1] * len(self._primes), y.contiguous(), self._primes)

    def _rerandomise(self, results: Tensor) -> tuple[Tensor, Tensor]:
        """Coefficients, plus a fresh public-key encryption of zero. The flood stands in for c0's noise."""
        first, second = self.random.uniform((2, results.shape[1], 1, DEGREE), torch.int64)
        u = self.transform(
            polynomials.to_residues(polynomials.small_noise(first, ternary=True), self._primes)
        )
        c0, c1 = (
            self.transform(polynomials.multiply_add(u, key[0], part, self._primes), inverse=True)
            for key, part in zip(self._public_key, results, strict=True)
        )
        return c0, c1.add_(polynomials.small_noise(second, ternary=False))

    def _add_plain(self, c0: Tensor, plain: Tensor, modulus: int) -> Tensor:
        """c0 + floor(plain q/t), which modulo each prime is c0 - (plain q mod t) / t."""
        plain = plain[:, None].contiguous()
        remainders = polynomials.multiply_add(
            plain, [math.prod(self._primes)], torch.zeros_like(plain), [modulus]
        )
        factors = [-pow(modulus, -1, prime) for prime in self._primes]
        return polynomials.multiply_add(
            polynomials.to_residues(remainders, self._primes), factors, c0, self._primes
        )
