"""The kernels on polynomials, against Python's integers."""

import math
import random

import pytest
import torch

from secinfer.ops import polynomials
from secinfer.ops.library import kernels

PRIMES = [1152921504606830593, 1152921504606748673, 1099511480321]  # 60, 60 and 40 bits
Q = math.prod(PRIMES)


def draw(shape, seed=0):
    """Integers modulo Q, many at its ends, and their residues."""
    source = random.Random(seed)
    values = [
        source.choice([0, Q - 1, source.randrange(Q), source.randrange(Q)]) for _ in range(math.prod(shape))
    ]
    return values, residues(values, shape)


def residues(values, shape, primes=PRIMES):
    table = torch.tensor([[value % prime for prime in primes] for value in values])
    return table.view(*shape, -1).transpose(-1, -2).contiguous()


@pytest.mark.parametrize(("degree", "length"), [(16, 1), (32, 5), (32, 32), (64, 64), (128, 30), (1024, 3)])
@pytest.mark.usefixtures("_every_instruction_set")
def test_products_are_modulo_the_degree_plus_one(degree, length):
    terms, source = 19, random.Random(degree)
    values, x = draw((1, terms, degree))
    positions = source.sample(range(length), min(length, 6))
    ends = [-(1 << 63), (1 << 63) - 1, -1, 0, 5]
    weights = [[[source.choice(ends) for _ in positions] for _ in range(terms)] for _ in range(2)]
    sums = polynomials.multiply_accumulate(
        polynomials.transform(x, PRIMES), torch.tensor(weights), torch.tensor(positions), PRIMES
    )
    expected = [
        sum(
            w * values[term * degree + (i - at) % degree] * (1 if i >= at else -1)
            for term in range(terms)
            for w, at in zip(output[term], positions, strict=True)
        )
        for output in weights
        for i in range(degree)
    ]
    assert torch.equal(polynomials.transform(sums, PRIMES, inverse=True), residues(expected, (1, 2, degree)))


def test_multiply_add():
    (a, x), (b, y), (c, z), (d, w) = (draw((50,), seed) for seed in range(4))
    expected = [(i - m) * j + k for i, j, k, m in zip(a, b, c, d, strict=True)]
    assert torch.equal(polynomials.multiply_add(x - w, y, z, PRIMES), residues(expected, (50,)))


@pytest.mark.parametrize("words", [1, 3])
def test_residues_of_signed_integers(words):
    digits = torch.randint(-(1 << 63), (1 << 63) - 1, (1, words, 40), generator=torch.manual_seed(0))
    values = [int.from_bytes(column.numpy().tobytes(), "little", signed=True) for column in digits[0].T]
    moduli = [*PRIMES, 2, 1 << 59]
    assert torch.equal(polynomials.to_residues(digits, moduli), residues(values, (1, 40), moduli))


@pytest.mark.parametrize("bits", [1, 13, 63, 64, 65, 74])
def test_switching_rounds_to_the_nearest(bits):
    values, x = draw((1, 37))
    switched = [((value << bits + 1) + Q) // (2 * Q) % (1 << bits) for value in values]
    primes = torch.tensor(PRIMES)[:, None]
    for off in (x, x + primes, x - primes):
        packed = polynomials.switch_down(off, PRIMES, bits)
        expected = sum(value << at * bits for at, value in enumerate(switched))
        assert int.from_bytes(packed.numpy().tobytes(), "little") == expected
    back = [(value * Q + (1 << bits - 1)) >> bits for value in switched]
    assert torch.equal(polynomials.switch_up(packed, PRIMES, bits, 37), residues(back, (1, 37)))


def test_one_prime_travels_exactly():
    for at, prime in enumerate(PRIMES):
        x = draw((1, 999))[1][:, at : at + 1].contiguous()
        x[0, 0, :4] = torch.tensor([prime // 2, prime // 2 + 1, 1, prime - 2])
        packed = polynomials.switch_down(x, [prime], prime.bit_length())
        assert torch.equal(polynomials.switch_up(packed, [prime], prime.bit_length(), 999), x)


def test_noise_has_its_law():
    words = torch.randint(-(1 << 63), (1 << 63) - 1, (3000,), generator=torch.manual_seed(0))
    words[:2] = torch.tensor([(1 << 32) - 1, -(1 << 32)])
    ones = [(word % 2**21).bit_count() - ((word >> 32) % 2**21).bit_count() for word in words.tolist()]
    assert polynomials.small_noise(words, ternary=False).tolist() == ones
    thirds = [word % 2**64 * 3 // 2**64 - 1 for word in words.tolist()]
    assert polynomials.small_noise(words, ternary=True).tolist() == thirds


X = draw((2, 2, 16))[1]
CALLS = {
    "transform": (X, PRIMES, False),
    "multiply_accumulate": (X, torch.ones(3, 2, 2, dtype=torch.int64), torch.tensor([0, 7]), PRIMES),
    "multiply_add": (X, X[0, 0], X, PRIMES),
    "to_residues": (X[0], PRIMES),
    "small_noise": (X, True),
    "switch_down": (X[0], PRIMES, 9),
    "switch_up": (torch.ones(2, 2, dtype=torch.int64), PRIMES, 9, 8),
}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    torch.library.opcheck(getattr(kernels, name).default, CALLS[name])


@pytest.mark.parametrize(
    ("name", "position", "value"),
    [
        ("transform", 0, X.int()),
        ("transform", 0, X[..., :8].contiguous()),
        ("transform", 1, PRIMES[:2]),
        ("transform", 1, [*PRIMES[:2], 19]),
        ("multiply_accumulate", 1, torch.ones(3, 1, 2, dtype=torch.int64)),
        ("multiply_accumulate", 2, torch.tensor([0, 16])),
        ("multiply_accumulate", 2, torch.tensor([-1, 0])),
        ("multiply_add", 1, X[0, 0, :, :4].contiguous()),
        ("multiply_add", 2, X[0]),
        ("to_residues", 1, [0]),
        ("to_residues", 1, [1 << 60]),
        ("switch_down", 2, 97),
        ("switch_up", 3, 15),
    ],
)
def test_bad_arguments_are_refused(name, position, value):
    arguments = list(CALLS[name])
    arguments[position] = value
    with pytest.raises(RuntimeError, match=r"must|match|wrong"):
        getattr(kernels, name)(*arguments)
