"""Dash's gadgets: on every value in a plain run, and on real labels for small bases and around boundaries."""

import math
import random

import pytest
import torch

from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base, base_for, first_primes
from secinfer.backends.garbled.residues.plain import run_plain
from tests.residues.layer import assert_gives, run_garbled


class Large(list):
    """Integers past 64 bits."""

    def __mod__(self, prime):
        return torch.tensor([x % prime for x in self])


def every_value(base):
    return torch.arange(-(base.product // 2), (base.product + 1) // 2)


def boundaries(base):
    """Around each quarter of the range and each carry between mixed-radix digits, and some others."""
    size, chance = base.product, random.Random(base.product)
    centres = [size * quarter // 4 for quarter in range(-2, 3)] + [chance.randrange(size) for _ in range(8)]
    for primes in (base.primes, base.primes[1:]):
        centres += [side * math.prod(primes[:count]) for count in range(len(primes)) for side in (-1, 1)]
    return Large(
        (centre + step + size // 2) % size - size // 2 for centre in centres for step in range(-3, 4)
    )


@pytest.mark.parametrize("count", range(1, 8))
def test_sign_and_scaling_on_every_value(count):
    base, run = first_primes(count), run_garbled if count <= 5 else run_plain
    x = every_value(base)
    assert_gives(run(steps.sign(base), base, [x]), (x >= 0).long(), bits=1)
    assert_gives(run(steps.halve(base), base, [x]), x + 1 >> 1)


@pytest.mark.parametrize("count", range(2, 17))
def test_sign_and_scaling_around_each_boundary(count):
    base = first_primes(count)
    x = boundaries(base)
    assert_gives(run_garbled(steps.sign(base), base, [x]), torch.tensor([int(v >= 0) for v in x]), bits=1)
    assert_gives(run_garbled(steps.halve(base), base, [x]), Large(v + 1 >> 1 for v in x))


@pytest.mark.parametrize("primes", [(3,), (3, 5), (5, 7, 11), (3, 7, 11, 13), (2, 5, 31), (2, 3, 5, 11)])
def test_sign_relu_and_sign_activation_on_other_bases(primes):
    base = Base(primes)
    x = every_value(base)
    assert_gives(run_garbled(steps.relu(base), base, [x]), x.relu())
    assert_gives(run_garbled(steps.sign_activation(base), base, [x]), 2 * (x >= 0) - 1)


def test_the_scaling_gadget_reproduces_table_1():
    base = first_primes(2)
    _, residues = run_garbled(steps.halve(base), base, [torch.arange(6)])
    assert torch.stack([residues[2], residues[3]], 1).tolist() == [
        [0, 0],
        [1, 1],
        [1, 1],
        [1, 2],
        [1, 2],
        [0, 0],
    ]


def test_the_scaling_gadget_needs_two_in_the_base():
    with pytest.raises(ValueError, match="needs 2 in the base"):
        steps.halve(Base([3, 5]))


@pytest.mark.parametrize("shift", [0, 1, 2, 5])
def test_a_constant_gives_repeated_scaling_the_plans_rounding(shift):
    base, x = base_for(11), torch.arange(-1024, 1024)
    assert_gives(run_garbled(steps.scale(base, shift), base, [x]), x + (1 << shift >> 1) >> shift)


@pytest.mark.parametrize("accuracy", [0.5, 0.9, 0.99, 0.999, 0.9999])
@pytest.mark.parametrize("base", [first_primes(3), first_primes(6), Base([5, 11, 13, 17])])
def test_a_rough_sign_is_as_accurate_as_asked(base, accuracy):
    x = every_value(base)
    (positive,), _ = run_plain(steps.sign(base, accuracy), base, [x])
    wrong = x[positive != (x >= 0)]
    assert len(wrong) <= (1 - accuracy) * len(x)
    distance = torch.minimum(wrong.abs(), base.product / 2 - wrong.abs())
    assert (distance <= (1 - accuracy) * base.product / 4 + 1).all()


def test_a_rough_sign_does_err_and_runs_on_real_labels():
    base, x = first_primes(8), torch.arange(-500, 500) * 97
    (expected,), _ = run_plain(steps.sign(base, 0.99), base, [x])
    assert not torch.equal(expected, (x >= 0).long())
    assert_gives(run_garbled(steps.relu(base, 0.99), base, [x]), x * expected)


@pytest.mark.parametrize("accuracy", [0.1, 1.5, 99, math.nan])
def test_an_accuracy_outside_its_range_is_refused(accuracy):
    with pytest.raises(ValueError, match="accuracy must be"):
        steps.sign(first_primes(3), accuracy)
