"""The free operations on label tensors."""

import pytest
import torch

from secinfer.backends.garbled.residues import labels
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.moduli import PRIMES
from secinfer.errors import ResourceError
from secinfer.ops import ring
from secinfer.ops.devices import CPU
from secinfer.ops.digits import DigitConvolution, combine
from secinfer.ops.geometry import Geometry
from secinfer.ops.library import instruction_set, instruction_sets
from tests.residues.layer import Secrets, assert_gives

BASE = Base([2, 3, 23, 127])
GEOMETRIES = {
    "dense": Geometry.dense(1, 131, 35),
    "padded": Geometry(5, 6, 3, 5, 6, 16, (3, 3), padding=(1, 1)),
    "strided": Geometry(7, 8, 5, 3, 2, 7, (2, 3), (2, 3), (0, 1), (2, 2)),
    "grouped": Geometry(4, 4, 6, 3, 3, 34, (2, 2), groups=2),
    "depthwise": Geometry(4, 3, 36, 4, 3, 36, (3, 3), padding=(1, 1), groups=36),
    "thin groups": Geometry(3, 3, 12, 2, 2, 18, (2, 2), groups=6),
}


def numbers(*shape, seed=0):
    return torch.randint(-(1 << 20), 1 << 20, shape, generator=torch.Generator().manual_seed(seed))


def check(operation, operands, expected, bias=None):
    secrets = Secrets()
    zeros, held = map(operation, zip(*(secrets.residues(BASE, x) for x in operands), strict=True))
    if bias is not None:
        labels.add_bias(zeros, bias, secrets.offsets, BASE)
    assert_gives(([], secrets.read_residues(BASE, zeros, held)), expected)


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)
def test_a_linear_layer_with_its_bias(g, name):
    x, weight, bias = numbers(g.in_size), numbers(*g.weight_shape, seed=1), numbers(g.out_channels, seed=2)
    layer, y = labels.ResidueConvolution(g, weight, BASE, CPU), ring.Convolution(g, weight, bias)(x[None])[0]
    with instruction_set(name):
        check(lambda sources: layer(*sources), [x], y, bias)


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("prime", [2, 3, 17, 113, 127])
def test_the_largest_sums_stay_exact(prime, name):
    depth, out = 135_001, torch.empty(1, 1, dtype=torch.uint8)
    layer = DigitConvolution(Geometry.dense(1, depth, 1), torch.full((1, 1, 1, depth), -1), prime)
    with instruction_set(name):
        layer(torch.full((1, depth), prime - 1, dtype=torch.uint8), out)
    assert out.item() == depth % prime


def test_a_sum_that_could_overflow_is_refused():
    with pytest.raises(ResourceError, match="140000 terms modulo 127"):
        DigitConvolution(Geometry.dense(1, 140_000, 1), torch.ones(1, 1, 1, 140_000, dtype=torch.int64), 127)


@pytest.mark.parametrize("name", instruction_sets())
def test_every_product_of_digits(name):
    moduli = torch.tensor([[p] for p in PRIMES for _ in range(p)], dtype=torch.uint8)
    factors = torch.tensor([[p - 1, factor] for p in PRIMES for factor in range(p)], dtype=torch.uint8)
    short = torch.arange(259).to(torch.uint8).repeat(len(moduli), 1)
    x = short.flip(1).repeat(1, 3)
    with instruction_set(name):
        total = combine([x, short], factors, moduli, torch.empty_like(x))
    assert torch.equal(total.long(), (factors[:, 1:].long() * short.repeat(1, 3) - x) % moduli)


def test_sums_and_constant_products():
    x, y, z = numbers(3, 37)
    check(lambda sources: labels.combine(sources, (1, -(1 << 40), 6), BASE), [x, y, z], x - (y << 40) + 6 * z)


def test_the_largest_biases():
    bias = torch.tensor([-(1 << 63), (1 << 63) - 1, -1, 0, 255])
    check(lambda sources: sources[0], [torch.zeros(10, dtype=torch.int64)], bias.repeat(2), bias)


def test_moves():
    x, y = numbers(2, 20)
    runs = torch.tensor([[-1, -1, -1, 0, 1, 2, 18, 19, 20, 21, -1, 37, 38, 39, 39, -1, 0]])
    index = torch.cat([numbers(3, 17) % 41 - 1, runs]).int()
    check(
        lambda sources: labels.gather(sources, index, BASE), [x, y], ring.gather([x[None], y[None]], index)[0]
    )


def test_some_of_the_primes():
    secrets, x, part = Secrets(), numbers(9), Base([3, 127])
    zeros, held = (labels.restrict(stacked, BASE, part) for stacked in secrets.residues(BASE, x))
    assert_gives(([], secrets.read_residues(part, zeros, held)), x)
