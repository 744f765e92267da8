import random
from dataclasses import replace

import pytest
import torch

from secinfer.ops.geometry import Geometry
from secinfer.ops.methods import PATCHES, choose_method
from secinfer.ops.ring import Convolution, combine, gather, matmul, rescale
from tests.conformance.reference import convolve

pytestmark = [
    pytest.mark.usefixtures("_every_instruction_set"),
    pytest.mark.parametrize("ring", [torch.int32, torch.int64], ids=str),
]


def uniform(shape, ring, bits=64, *, extreme=False):
    """Of that many signed bits."""
    limits = torch.iinfo(ring)
    words = torch.randint(limits.min, limits.max, shape, dtype=ring)
    if extreme:
        words = words >> limits.bits - 1 ^ limits.max
    return words >> max(limits.bits - bits, 0)


def random_geometry(choose):
    groups = choose([1, 1, 1, 2, 19, 70])
    channels, outputs = (choose([1, 1, 2, 5, 17, 67] if groups < 3 else [1, 1, 2]) * groups for _ in range(2))
    sizes = [choose([1, 2, 5, 8]) for _ in range(4)]
    pairs = [(choose(values), choose(values)) for values in ([1, 2, 3], [1, 1, 2, 3], [0, 1, 4], [1, 1, 2])]
    return Geometry(*sizes[:2], channels, *sizes[2:], outputs, *pairs, groups)


def assert_wraps_like_numpy(geometry, ring, samples, bits, input_bits=64, weight_bits=64, **kind):
    x = uniform((samples, geometry.in_size), ring, input_bits, **kind)
    weight = uniform(geometry.weight_shape, ring, weight_bits, **kind)
    bias = uniform((geometry.out_channels,), ring)
    y = Convolution(geometry, weight, bias, bits, input_bits=input_bits, weight_bits=weight_bits)(x)
    assert y.is_contiguous()
    assert y.shape == (samples, geometry.out_size)
    for sample, result in zip(x.numpy(), y.numpy(), strict=True):
        expected = convolve(geometry, sample, weight.numpy()) + bias.numpy().astype(object)
        assert not ((expected.ravel() - result.astype(object)) % 2**bits).any(), geometry


@pytest.mark.parametrize("narrow", [False, True])
def test_random_convolutions(ring, narrow):
    torch.manual_seed(0)
    choose, bits = random.Random(narrow).choice, 8 * ring.itemsize
    for _ in range(40):
        assert_wraps_like_numpy(random_geometry(choose), ring, choose([0, 1, 3]), bits, *[bits >> narrow] * 2)


@pytest.mark.parametrize(
    "geometry",
    [
        Geometry(3, 61, 3, 3, 61, 4, (3, 5), padding=(1, 2)),
        Geometry(1, 400, 8, 1, 197, 2, (1, 15), (1, 2), (0, 4)),
        Geometry(2, 40, 3, 2, 40, 3, (3, 7), padding=(1, 3), groups=3),
    ],
)
def test_few_channels_fill_a_panel_with_several_pixels(ring, geometry):
    torch.manual_seed(0)
    for bits in 64, 16:
        assert choose_method(geometry, ring.itemsize, 64, bits, bits).folded > 1
        assert_wraps_like_numpy(geometry, ring, 2, 8 * ring.itemsize, bits, bits)


@pytest.mark.parametrize(("size", "spare", "side"), [((2, 30), 2, 2), ((9, 14), 1, 3), ((11, 15), 2, 4)])
def test_each_patch_is_used_only_with_the_bits_to_spare(ring, size, spare, side):
    torch.manual_seed(0)
    geometry, bits = (
        Geometry(size[0] + 1, size[1] - 2, 19, *size, 21, (3, 3), padding=(1, 2)),
        8 * ring.itemsize - spare,
    )
    assert choose_method(geometry, ring.itemsize, bits).patch.side == side
    assert_wraps_like_numpy(geometry, ring, 4, bits)


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: f"side {patch.side}")
def test_narrow_products_hold_at_the_ends_of_their_range(ring, patch):
    torch.manual_seed(0)
    size, half = (2, 30) if patch.side == 2 else (12, 12), 4 * ring.itemsize
    geometry, bits = Geometry(*size, 17, *size, 17, (3, 3), padding=(1, 1)), 2 * half - patch.lost_bits
    widths = half - patch.input_growth, half - patch.weight_growth
    if ring == torch.int64:
        assert choose_method(geometry, 8, bits, *widths)[:2] == (True, patch)
    for more in 0, 2:
        assert_wraps_like_numpy(geometry, ring, 1, bits, *(width + more for width in widths), extreme=True)


def test_batches_of_dot_products(ring):
    x, weight = uniform((5, 1, 70), ring), uniform((5, 70, 1), ring)
    assert torch.equal(matmul(x, weight), x @ weight)


@pytest.mark.parametrize("result", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("random", [False, True])
def test_rescale_rounds_rectifies_and_flags_each_row(ring, result, random):
    torch.manual_seed(0)
    x, draws = uniform((4, 70), ring, 12), uniform((2, 4, 70), ring)
    x[1, -1], x[2, 0] = 1 << 14, -(1 << 14)
    y = (x + (draws[0] % 16 if random else 8)) // 16
    seen = y + draws[1] % 8 - 4 if random else y
    flags = torch.tensor([False, False, False, True])
    options = {"rounding": draws[0], "blurring": draws[1], "blur": 3} if random else {}
    assert torch.equal(rescale(x, 4, result, flags, **options), y.to(result))
    assert flags.tolist() == [False, False, False, True]
    assert torch.equal(
        rescale(x, 4, result, flags, kept=9, rectify=True, **options), (y * (seen >= 0)).to(result)
    )
    assert flags.tolist() == [False, True, True, True]


def test_patches_in_many_blocks_equal_tap_by_tap(ring):
    torch.manual_seed(0)
    geometry = Geometry(27, 28, 24, 27, 28, 40, (3, 3), padding=(1, 1))
    x, weight = uniform((3, geometry.in_size), ring), uniform(geometry.weight_shape, ring)
    wider = Convolution(replace(geometry, kernel=(3, 4)), torch.nn.functional.pad(weight, (0, 0, 0, 1)), None)
    assert torch.equal(Convolution(geometry, weight, None)(x), wider(x))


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


def test_a_short_bias_repeats_along_long_samples(ring):
    x, bias = uniform((2, 3 * 88), ring), uniform((3,), ring)
    assert torch.equal(combine([x], [1], bias), x + bias.repeat(88))


def test_coefficients_wider_than_the_ring_wrap(ring):
    x, y = torch.tensor([[3, -4]], dtype=ring), torch.tensor([[1, 1]], dtype=ring)
    total = combine([x, y], [2**70 + 2, -(2**65) - 1], torch.tensor([10], dtype=ring))
    assert total.tolist() == [[15, 1]]
