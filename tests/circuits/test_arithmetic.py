"""Every circuit on every pair of small numbers, with plain bits for wires."""

import itertools

import pytest
import torch

from secinfer.circuits import arithmetic
from secinfer.circuits.arithmetic import Integer
from secinfer.circuits.compare import equal
from secinfer.circuits.divide import divide
from secinfer.circuits.lookup import lookup
from tests.circuits.plain import every, wires

KINDS = list(itertools.product([1, 2, 4], [False, True]))


def integer(x, bits, signed):
    return Integer(wires(x, bits), signed)


def value(number):
    total = sum(wire.long() << bit for bit, wire in enumerate(number.bits))
    return total - (number.sign.long() << len(number.bits))


def pairs():
    for first, second in itertools.product(KINDS, repeat=2):
        a, b = torch.cartesian_prod(every(*first), every(*second)).T
        yield a, b, integer(a, *first), integer(b, *second)


@pytest.mark.parametrize(
    ("circuit", "function"),
    [(arithmetic.add, torch.add), (arithmetic.subtract, torch.sub), (arithmetic.multiply, torch.mul)],
)
def test_exact_when_there_is_room_and_else_modulo_the_width(circuit, function):
    for a, b, x, y in pairs():
        assert torch.equal(value(circuit(x, y, 64)), function(a, b))
        for width in 1, 3:
            assert not ((value(circuit(x, y, width)) - function(a, b)) % (1 << width)).any()


def test_division_rounds_down():
    for a, b, x, y in pairs():
        quotient, remainder = (value(result)[b != 0] for result in divide(x, y))
        assert torch.equal(quotient, a[b != 0] // b[b != 0])
        assert torch.equal(remainder, a[b != 0] % b[b != 0])


def test_sums_of_many_terms_and_equality():
    for a, b, x, y in pairs():
        assert torch.equal(value(arithmetic.total([x, y] * 3 + [x], 64)), 4 * a + 3 * b)
        assert torch.equal(value(arithmetic.weighted_sum([(-7, x), (11, y)], x.zero, 64)), 11 * b - 7 * a)
        assert torch.equal(equal(x.resized(5), y.resized(5)), a == b)


@pytest.mark.parametrize(("bits", "signed"), KINDS)
def test_public_factors_and_exponents(bits, signed):
    a = every(bits, signed)
    x = integer(a, bits, signed)
    for factor in range(-20, 21):
        assert torch.equal(value(arithmetic.multiply_by(x, factor, 64)), a * factor)
        assert (value(arithmetic.constant(factor, x.zero)) == factor).all()
    for exponent in range(7):
        assert torch.equal(value(arithmetic.power(x, exponent, 64)), a**exponent)


@pytest.mark.parametrize("bits", [1, 3, 10])
def test_every_entry_of_rough_smooth_and_flat_tables(bits):
    index = every(bits, signed=False)
    rough = torch.rand(2, len(index), generator=torch.Generator().manual_seed(0)) < 0.5
    table = torch.cat([rough, torch.stack([index < 0, index >= 0, index % 2 == 1, index**2 % 1000 > 499])])
    assert torch.equal(torch.stack(list(lookup(wires(index, bits), table.numpy()))), table)
