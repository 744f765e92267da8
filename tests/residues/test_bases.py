"""ABLE's choice of primes, and the bases that are refused."""

import pytest

from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.backends.garbled.residues.moduli import PRIMES, label_digits


def least_sums(primes):
    """An exact search: the largest product for each sum, by the knapsack recurrence."""
    largest = [1] * 1400
    for p in primes:
        largest[p:] = [max(without, p * rest) for without, rest in zip(largest[p:], largest, strict=False)]
    return lambda bits: next(total for total, product in enumerate(largest) if product >> bits)


def test_the_prime_sum_is_the_least_at_every_width():
    least = least_sums([n for n in range(2, 1400) if all(n % d for d in range(2, n))])
    for bits in range(1, 128):
        base = base_for(bits)
        assert base.product >= 1 << bits
        assert sum(base.primes) == least(bits), bits
    assert [sum(base_for(bits).primes) for bits in (16, 32, 64)] == [51, 129, 381]


def test_beside_a_power_of_two_the_primes_are_odd():
    least = least_sums(PRIMES[1:])
    for bits in range(6, 70):
        base = base_for(bits, low=5)
        base.require(bits, low=5)
        assert sum(base.primes) == least(bits - 5), bits
    assert base_for(5, low=5) == Base()


@pytest.mark.parametrize(
    ("moduli", "bits", "low", "reason"),
    [
        ((2, 3, 5), 5, 0, "too small: it holds 30 values"),
        ((3, 5), 8, 4, "too small: it holds 240 values"),
        ((3, 5, 5), 4, 0, "not coprime: 5 and 5"),
        ((6, 35, 9), 4, 0, "not coprime: 6 and 9"),
        ((2, 3, 5), 4, 3, "not coprime: 8 and 2"),
        ((3, 5, 86), 4, 0, "86 is unsafe.* 43 times the offset"),
        ((2, 9), 4, 0, "9 is unsafe"),
        ((3, 131), 4, 0, "from 2 to 127"),
        ((1, 3), 1, 0, "from 2 to 127"),
    ],
)
def test_a_bad_base_is_refused_with_the_reason(moduli, bits, low, reason):
    with pytest.raises(ValueError, match=reason):
        Base(moduli).require(bits, low)


@pytest.mark.parametrize("prime", PRIMES)
def test_a_label_has_120_bits_besides_its_colour(prime):
    assert prime ** (label_digits(prime) - 1) >= 1 << 120
