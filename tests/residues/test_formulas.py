"""A projection's very bytes, against the formulas on whole numbers with OpenSSL's AES.

So the hash takes in every digit, each block of each colour has its own tweak, and digits come from a fraction
with bits to spare.
"""

import itertools
import math

import pytest
import torch

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.moduli import PRIMES, ciphertext_rows, label_digits
from secinfer.backends.garbled.residues.program import Tracer
from tests.garbled.sample import blocks, openssl_aes
from tests.residues.layer import GarbledLayer, Secrets

FIRST_TWEAK, ELEMENTS, FRACTION_BITS = (1 << 40) + 5, 19, 256


def swap_words(number, words):
    """A fraction's 16-bit words are stored with the most significant first."""
    return sum((number >> 16 * (words - 1 - at) & 0xFFFF) << 16 * at for at in range(words))


def pack(digits, p):
    words = -(-(p ** len(digits)).bit_length() // 16)
    number = sum(digit * p**at for at, digit in enumerate(digits))
    return swap_words(-(-(number << 16 * words) // p ** len(digits)), words)


def unpack(bits, p):
    number = swap_words(bits, FRACTION_BITS // 16) * p ** label_digits(p) >> FRACTION_BITS
    return [number // p**at % p for at in range(label_digits(p))]


def moved(label, steps, offset, p):
    return [(digit + steps * step) % p for digit, step in zip(label, offset, strict=True)]


@pytest.mark.parametrize(("p", "q"), [(3, 5), (5, 3), (19, 47), (37, 19), (7, 31), (11, 127)])
def test_a_projection(p, q):
    tracer, base = Tracer(), Base([p])
    tracer.store([x.project(q, lambda v: v * v + 2) for x in tracer.load(base)])
    layer = GarbledLayer(tracer.finish(), base, [torch.arange(ELEMENTS)], first_tweak=FIRST_TWEAK)
    encrypt = openssl_aes(layer.secrets.round_keys[:16])
    offset_p, offset_q = (layer.secrets.step(prime).flatten().tolist() for prime in (p, q))

    def pad(label, element):
        inner = encrypt(pack([0, *label[1:]], p) % (1 << 128))
        tweaks = (element | (FIRST_TWEAK | label[0] << 48 | block << 56) << 64 for block in (0, 1))
        return sum((encrypt(inner ^ tweak) ^ inner) << 128 * block for block, tweak in enumerate(tweaks))

    for element, zero in enumerate(layer.zeros.residues.T.tolist()):
        first, *later = ((colour - zero[0]) % p for colour in range(p))
        result = moved(unpack(pad(moved(zero, first, offset_p, p), element), q), -(first**2 + 2), offset_q, q)
        assert layer.zeros_out.residues[:, element].tolist() == result
        rows = []
        for x in later:
            ciphertext = pack(moved(result, x**2 + 2, offset_q, q), q) ^ pad(
                moved(zero, x, offset_p, p), element
            )
            rows += [(ciphertext >> 128 * block) % (1 << 128) for block in range(ciphertext_rows(q))]
        assert blocks(layer.table[element // 16, :, element % 16]) == rows


@pytest.mark.parametrize("p", PRIMES[1:])
def test_the_hash_takes_in_every_digit(p):
    """Labels one apart in any digit, the colour too, give unrelated results under the same tweak."""
    tracer, base, results = Tracer(), Base([p]), set()
    tracer.store_wires(x.project(2, lambda v: v) for x in tracer.load(base))
    layer = GarbledLayer(tracer.finish(), base, [torch.zeros(1, dtype=torch.int64)])
    layer.table.zero_()
    label = layer.labels.residues
    starts, steps = (torch.zeros_like(label), label.clone()), torch.eye(len(label), dtype=torch.uint8)
    for start, step in itertools.product(starts, [0, *steps[..., None]]):
        label.copy_((start + step) % p)
        layer.evaluate()
        results.update(blocks(layer.labels_out.wires))
    assert len(results) == 2 * (label_digits(p) + 1)


def test_offsets_are_fresh_uniform_and_unrelated():
    offsets = torch.stack([Secrets(number).offsets for number in range(200)]).long()
    for p in PRIMES:
        colours, digits = offsets[:, p, 0], offsets[:, p, 1 : label_digits(p)]
        assert (colours == 1).all()
        assert len(digits.unique(dim=0)) == len(digits)
        assert (digits.amin(0) < digits.amax(0)).all()
        counts = digits.flatten().bincount().double()
        assert len(counts) == p
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < p + 6 * math.sqrt(2 * p)
    shortest = label_digits(PRIMES[-1])
    correlations = offsets[:, PRIMES, 1:shortest].transpose(0, 1).flatten(1).double().corrcoef()
    assert (correlations - torch.eye(len(PRIMES))).abs().max() < 0.1
