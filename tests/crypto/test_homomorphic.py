"""What is assumed of SEAL: its byte layout, its transform, its slots, its noise and its security check."""

import math
from collections import Counter

import numpy as np
import pytest
import seal
import torch

from secinfer.crypto.homomorphic import serial, slots
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.crypto.homomorphic.scheme import (
    FRESH_NOISE,
    ROTATING_SCHEMES,
    Reply,
    Scheme,
    find_primes,
    seal_context,
)
from secinfer.crypto.parameters import DEGREE
from secinfer.ops import polynomials
from tests.crypto.noise import noise_of

SCHEME = ROTATING_SCHEMES[0]
PRIME = 65537
VALUES = torch.randint(PRIME, (1, DEGREE), generator=torch.Generator().manual_seed(0))


def empty(*shape):
    return torch.zeros(*shape, DEGREE, dtype=torch.int64)


def parties(scheme, steps=()):
    owner = KeyOwner(scheme)
    return owner, Evaluator(scheme, steps, owner.keys(steps), Counter())


def test_the_byte_layout_is_seals():
    context = seal_context(SCHEME)
    generator = seal.KeyGenerator(context)
    plaintext = serial.to_plaintext(context, torch.tensor([5, 0, 10]))
    assert plaintext.to_string() == "Ax^2 + 5"

    ciphertext = seal.Encryptor(context, generator.secret_key()).encrypt_symmetric(plaintext)
    serial.from_ciphertext(ciphertext, parts := empty(2, 2))
    assert serial.to_ciphertext(context, parts).to_string() == ciphertext.to_string()

    serial.from_secret_key(generator.secret_key(), key := empty(3))
    assert serial.to_secret_key(context, key).to_string() == generator.secret_key().to_string()
    for step in (0, 5):
        generator.create_galois_keys([step], keys := seal.GaloisKeys())
        serial.from_rotation_key(keys, step, key := empty(2, 2, 3))
        ours, theirs = serial.to_rotation_key(context, step, key).to_string(), keys.to_string()
        assert ours[56:] == theirs[56 : len(ours)]  # SEAL lists the absent keys after it too


@pytest.mark.usefixtures("_every_instruction_set")
def test_the_transform_is_seals():
    context = seal_context(SCHEME)
    parts = polynomials.to_residues(VALUES.repeat(2, 3, 1), SCHEME.primes)
    serial.from_ciphertext(
        seal.Evaluator(context).transform_to_ntt(serial.to_ciphertext(context, parts)), theirs := empty(2, 2)
    )
    assert torch.equal(polynomials.transform(parts, SCHEME.primes), theirs)
    assert torch.equal(polynomials.transform(theirs, SCHEME.primes, inverse=True), parts)


def test_the_slots_are_seals():
    plaintext = seal.BatchEncoder(seal_context(SCHEME)).encode(VALUES[0].numpy().astype(np.uint64))
    ours = slots.encode(VALUES, PRIME)
    assert serial.to_plaintext(seal_context(SCHEME), ours[0]).to_string() == plaintext.to_string()
    assert torch.equal(slots.decode(ours, PRIME), VALUES)


@pytest.mark.parametrize("modulus", [2, PRIME, 1 << 26, *find_primes((59,)), 1 << 59])
def test_decryption_is_seals_under_the_largest_flood(modulus):
    owner, evaluator = parties(SCHEME)
    bits, everywhere = (modulus - 1).bit_length(), torch.arange(DEGREE)
    reply, plain = Reply(SCHEME, bits, SCHEME.bits - bits - 2), (VALUES * 0x123456789ABC) % modulus
    plain[0, :3] = torch.tensor([0, 1, modulus - 1])
    ciphertext, context = evaluator.read(owner.encrypt(plain, modulus)), seal_context(SCHEME, modulus)
    decryptor = seal.Decryptor(context, serial.to_secret_key(context, owner._secret))
    theirs = decryptor.decrypt(
        serial.to_ciphertext(context, evaluator.transform(ciphertext, inverse=True)[:, 0])
    )
    words = evaluator.conceal(ciphertext, everywhere, empty(1), modulus, reply)
    assert torch.equal(ours := owner.decrypt(words, everywhere, modulus, reply), plain)
    assert serial.to_plaintext(context, ours[0, : theirs.coeff_count()]).to_string() == theirs.to_string()


def test_integers_are_joined_from_their_residues():
    primes = find_primes((22,) * 12)
    values = [0, -1, math.prod(primes) // 3, -math.prod(primes) // 3, 1 << 63, 3**100]
    joined = slots.join(torch.tensor([[[value % prime for value in values] for prime in primes]]), primes)
    assert [value % 2**64 for value in joined[0].tolist()] == [value % 2**64 for value in values]


@pytest.mark.parametrize("modulus", [2, PRIME, 1 << 59])
def test_a_seeded_ciphertext_keeps_seals_noise(modulus):
    owner, evaluator = parties(SCHEME)
    plain = (VALUES * 0x123456789ABC) % modulus
    c0, c1 = evaluator.transform(evaluator.read(owner.encrypt(plain, modulus)), inverse=True)
    noise = noise_of(owner, c0, c1, modulus)
    assert noise.abs().max() <= FRESH_NOISE
    assert 3.1 < noise.std() < 3.4


def test_no_two_ciphertexts_share_their_c1():
    owner, evaluator = parties(SCHEME)
    c1 = torch.cat([evaluator.read(owner.encrypt(empty(2), 4))[1] for _ in range(2)])
    assert len(c1[:, :, :8].unique()) == 4 * 2 * 8


@pytest.mark.parametrize("scheme", ROTATING_SCHEMES)
def test_rotations_keep_to_their_bound(scheme):
    assert scheme.key_primes[-1] > 2 * max(scheme.primes)
    owner, evaluator = parties(scheme, [0, 3])
    ciphertext = evaluator.transform(
        evaluator.read(owner.encrypt(slots.encode(VALUES, PRIME), PRIME)), inverse=True
    )
    rows = VALUES.view(2, -1)
    for step, expected in ((0, rows.flip(0)), (3, rows.roll(-3, 1))):
        rotated = evaluator.rotate(ciphertext, step, "rotations")
        assert noise_of(owner, *rotated, PRIME).abs().max() <= FRESH_NOISE + scheme.rotation_noise
        reply, everywhere = Reply(scheme, 17, scheme.bits - 19), torch.arange(DEGREE)
        words = evaluator.conceal(evaluator.transform(rotated), everywhere, empty(1), PRIME, reply)
        assert torch.equal(
            slots.decode(owner.decrypt(words, everywhere, PRIME, reply), PRIME).view(2, -1), expected
        )


def test_seal_checks_for_128_bits():
    assert seal_context(SCHEME).key_context_data().qualifiers().sec_level == seal.sec_level_type.tc128
    with pytest.raises(ValueError, match="security standard"):
        seal_context(Scheme(4, 50))
    widest = max(bits for bits in range(300) if Scheme.least(bits))
    assert seal_context(Scheme.least(widest)).parameters_set()
    assert all(Scheme.least(bits).bits >= bits for bits in range(widest + 1))
