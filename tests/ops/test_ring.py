import random

import pytest
import torch

from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution, combine, gather
from tests.conformance.reference import convolve

pytestmark = [
    pytest.mark.usefixtures("_every_instruction_set"),
    pytest.mark.parametrize("ring", [torch.int32, torch.int64], ids=str),
]


def uniform(shape, ring):
    return torch.randint(torch.iinfo(ring).min, torch.iinfo(ring).max, shape, dtype=ring)


def random_geometry(choose):
    groups = choose([1, 1, 1, 2, 19, 70])
    channels, outputs = (choose([1, 1, 2, 5, 17, 67] if groups < 3 else [1, 1, 2]) * groups for _ in range(2))
    sizes = [choose([1, 2, 5, 8]) for _ in range(4)]
    pairs = [(choose(values), choose(values)) for values in ([1, 2, 3], [1, 1, 2, 3], [0, 1, 4], [1, 1, 2])]
    return Geometry(*sizes[:2], channels, *sizes[2:], outputs, *pairs, groups)


def assert_wraps_like_numpy(geometry, ring, samples, bits):
    x, weight = uniform((samples, geometry.in_size), ring), uniform(geometry.weight_shape, ring)
    bias = uniform((geometry.out_channels,), ring)
    y = Convolution(geometry, weight, bias, bits)(x)
    assert y.shape == (samples, geometry.out_size)
    for sample, result in zip(x.numpy(), y.numpy(), strict=True):
        expected = convolve(geometry, sample, weight.numpy()) + bias.numpy().astype(object)
        assert not ((expected.ravel() - result.astype(object)) % 2**bits).any(), geometry


def test_random_convolutions(ring):
    torch.manual_seed(0)
    choose = random.Random(0).choice
    for _ in range(60):
        assert_wraps_like_numpy(random_geometry(choose), ring, choose([0, 1, 3]), 8 * ring.itemsize)


@pytest.mark.parametrize("spare", [0, 1, 2])
def test_winograd_is_used_only_with_two_bits_to_spare(ring, spare):
    torch.manual_seed(0)
    geometry = Geometry(9, 12, 37, 9, 14, 83, (3, 3), padding=(1, 2))
    assert_wraps_like_numpy(geometry, ring, 3, 8 * ring.itemsize - spare)


def test_work_split_among_threads(ring):
    torch.manual_seed(0)
    x, weight = uniform((700, 130), ring), uniform((90, 130), ring)
    y = Convolution(Geometry.dense(700, 130, 90), weight[:, None, None], None)(x.view(1, -1))
    assert torch.equal(y.view(700, 90), x @ weight.T)


@pytest.mark.parametrize("size", [1, 16, 45, 9000])
def test_gather_scattered_and_in_runs(ring, size):
    torch.manual_seed(0)
    x = uniform((3, size + 4), ring)
    runs = torch.arange(size) + torch.tensor([[-1], [0], [4]])
    index = torch.cat([runs, torch.randint(-1, size + 4, (2, size))])
    expected = torch.nn.functional.pad(x, (0, 1))[:, index].sum(1, dtype=ring)
    assert torch.equal(gather(x.tensor_split(2, dim=1), index.int()), expected)


def test_coefficients_wider_than_the_ring_wrap(ring):
    x, y = torch.tensor([[3, -4]], dtype=ring), torch.tensor([[1, 1]], dtype=ring)
    total = combine([x, y], [2**70 + 2, -(2**65) - 1], torch.tensor([10], dtype=ring))
    assert total.tolist() == [[15, 1]]
