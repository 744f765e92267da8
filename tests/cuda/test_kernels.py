"""Every CUDA op equals its CPU twin, bit for bit."""

import random

import pytest
import torch

from secinfer.ops import aes
from secinfer.ops.geometry import Geometry
from secinfer.ops.limbs import count_limbs, lay_out_for_gpu
from secinfer.ops.ring import Convolution, combine, gather, matmul
from tests.conformance import plans

GEOMETRIES = {
    **plans.GEOMETRIES,
    "whole chunks": Geometry(6, 5, 24, 6, 5, 66, (3, 3), padding=(1, 1)),
    "wide groups": Geometry(5, 5, 24, 3, 3, 201, (3, 3), (2, 2), (1, 1), groups=3),
    "odd groups": Geometry.dense(5, 21, 30, groups=3),
    "two bands": Geometry.dense(350, 4, 65),
    "cropped": Geometry(6, 6, 4, 3, 3, 8, (2, 2), padding=(-1, -2)),
    "one entry": Geometry.dense(1, 1, 1),
}

every_ring = pytest.mark.parametrize("ring", [torch.int32, torch.int64], ids=str)


def integers(shape, ring, bits=None, seed=0):
    """Signed values of that many bits, a third of them extreme."""
    generator = torch.Generator().manual_seed(seed)
    limits = torch.iinfo(ring)
    values = torch.randint(limits.min, limits.max, shape, dtype=ring, generator=generator)
    edges = torch.tensor([limits.min, limits.max, -1, 0], dtype=ring)
    chosen = edges[torch.randint(len(edges), shape, generator=generator)]
    values = torch.where(torch.rand(shape, generator=generator) < 1 / 3, chosen, values)
    return values >> limits.bits - (bits or limits.bits)


def assert_convolves(gpu, geometry, x, weight, bias=None, bits=64):
    twin = Convolution(geometry, weight, bias)
    weights = lay_out_for_gpu(geometry, weight.to(gpu.device), bits)
    assert torch.equal(gpu.run("conv", x, weights, bias, geometry.fields), twin(x.cpu()))


def assert_convolves_noise(gpu, geometry, ring, samples):
    x, weight = integers((samples, geometry.in_size), ring), integers(geometry.weight_shape, ring, seed=1)
    assert_convolves(gpu, geometry, x, weight, integers((geometry.out_channels,), ring, seed=2))


@every_ring
@pytest.mark.parametrize("name", GEOMETRIES)
def test_convolution(gpu, ring, name):
    assert_convolves_noise(gpu, GEOMETRIES[name], ring, samples=3)


@every_ring
def test_random_geometries(gpu, ring):
    draw = random.Random(0).randint
    for _ in range(25):
        groups = draw(1, 3)
        sizes = draw(1, 9), draw(1, 9), groups * draw(1, 12), draw(1, 7), draw(1, 7), groups * draw(1, 40)
        pairs = [(draw(low, 3), draw(low, 3)) for low in (1, 1, 0, 1)]
        assert_convolves_noise(gpu, Geometry(*sizes, *pairs, groups), ring, samples=draw(0, 4))


@every_ring
@pytest.mark.parametrize("bits", [1, 8, 9, 15, 16, 31, 32])
def test_narrow_weights(gpu, ring, bits):
    geometry = Geometry.dense(9, 150, 40)
    weight = integers(geometry.weight_shape, ring, bits)
    assert_convolves(gpu, geometry, integers((2, geometry.in_size), ring), weight, bits=bits)


@pytest.mark.parametrize("value", [128, -129])
def test_weights_wider_than_declared_are_refused(value):
    geometry = Geometry.dense(1, 2, 1)
    Convolution(geometry, torch.tensor([-128, 127]), None, weight_bits=8)
    with pytest.raises(ValueError, match="do not fit 8 signed bits"):
        Convolution(geometry, torch.tensor([0, value]), None, weight_bits=8)


def test_narrow_weights_take_fewer_limbs():
    assert [count_limbs(bits, torch.int64) for bits in (8, 9, 15, 16, 31, 32)] == [1, 2, 2, 4, 4, 8]
    assert count_limbs(32, torch.int32) == 4


@every_ring
def test_sums_wrap_over_a_long_inner_dimension(gpu, ring):
    """Inputs of all ones, and weights whose limbs are all -128 or all 127, take each diagonal past 2^31."""
    depth = 34_000
    lowest = int.from_bytes(b"\x7f" * (ring.itemsize - 1) + b"\x80", signed=True)
    highest = int.from_bytes(b"\x7f" * ring.itemsize)
    weight = torch.tensor([lowest, highest, -1], dtype=ring)[:, None].repeat(1, depth)
    assert_convolves(gpu, Geometry.dense(1, depth, 3), torch.full((1, depth), -1, dtype=ring), weight)


@every_ring
def test_input_that_is_not_aligned(gpu, ring):
    geometry = Geometry.dense(3, 64, 8)
    x = integers((1 + geometry.in_size,), ring).to(gpu.device)[None, 1:]
    assert_convolves(gpu, geometry, x, integers(geometry.weight_shape, ring))


@every_ring
@pytest.mark.parametrize(
    ("geometry", "samples"),
    [
        (Geometry.dense(1, 1024, 1000), 1100),
        (Geometry.dense(1, 300_001, 9), 17),
        (Geometry(56, 56, 128, 56, 56, 256, (3, 3), padding=(1, 1)), 2),
        (Geometry(112, 112, 96, 56, 56, 96, (3, 3), (2, 2), (1, 1), groups=96), 3),
    ],
)
def test_large_convolution(card, ring, geometry, samples):
    assert_convolves_noise(card, geometry, ring, samples)


@every_ring
@pytest.mark.parametrize(
    ("samples", "terms", "size"), [(3, 4, 301), (0, 1, 5), (2, 0, 5), (1, 2, 0), (5, 1, 110_000)]
)
def test_gather(gpu, ring, samples, terms, size):
    x = integers((samples, 50), ring)
    index = torch.randint(
        -2, 53, (terms, size), dtype=torch.int32, generator=torch.Generator().manual_seed(0)
    )
    assert torch.equal(gpu.run("gather", x, index), gather([x], index))


@pytest.mark.parametrize("nonce", [1, -(1 << 40) - 3])
@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 70_001])
def test_keystream(gpu, nonce, size):
    round_keys = aes.expand_key(integers((4,), torch.int32).view(torch.uint8))
    assert torch.equal(gpu.run("keystream", round_keys, nonce, size), aes.keystream(round_keys, nonce, size))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda x, w, b: (x[:, 1:], w, b), "input"),
        (lambda x, w, b: (x.float(), w, b), "input has the wrong dtype"),
        (lambda x, w, b: (x.long(), w, None), "weights do not match"),
        (lambda x, w, b: (x, w[:, :, 1:], b), "weights do not match"),
        (lambda x, w, b: (x, w[:, :, :, 1:].contiguous(), b), "1, 2, 4 or 8 limbs"),
        (lambda x, w, b: (x, w.int(), b), "weights do not match"),
        (lambda x, w, b: (x, w.new_empty(w.numel() + 1)[1:].view_as(w), b), "aligned"),
        (lambda x, w, b: (x, w, b[1:]), "bias does not match"),
    ],
)
def test_wrong_arguments_are_refused(gpu, spoil, complaint):
    geometry = Geometry.dense(1, 40, 8)
    weight, bias = integers(geometry.weight_shape, torch.int32), integers((8,), torch.int32)
    arguments = integers((2, 40), torch.int32), lay_out_for_gpu(geometry, weight, 32), bias
    with pytest.raises(RuntimeError, match=complaint):
        gpu.run("conv", *spoil(*(x.to(gpu.device) for x in arguments)), geometry.fields)


@pytest.mark.parametrize(
    ("geometry", "samples"),
    [
        (Geometry.dense(1 << 16, 1 << 15, 1), 0),
        (Geometry(1, 1, 1, 1 << 15, 1 << 15, 1), 2),
        (Geometry(1, 1, 1, 3, 1, 1, stride=(1 << 30, 1)), 1),
        (Geometry(1, 1, 1, 1, 1, 1, padding=(0, 1 << 32)), 1),
    ],
)
def test_what_32_bits_cannot_index_is_refused(gpu, geometry, samples):
    weight = torch.zeros(geometry.weight_shape, dtype=torch.int32)
    with pytest.raises(RuntimeError, match=r"cannot index 2\^31 or more"):
        assert_convolves(gpu, geometry, torch.zeros(samples, geometry.in_size, dtype=torch.int32), weight)


def test_positions_past_two_to_the_31_in_a_large_batch(card):
    """Every sample but the last is zero, so that one shows whether its far address was right."""
    geometry, samples = Geometry.dense(1 << 10, 8, 8), (1 << 18) + 1
    if torch.cuda.mem_get_info(card.device)[0] < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    last, weight = integers((1, geometry.in_size), torch.int32), integers(geometry.weight_shape, torch.int32)
    x = torch.zeros(samples, geometry.in_size, dtype=torch.int32, device=card.device)
    x[-1:] = last
    y = Convolution(geometry, weight.to(card.device), None)(x)[-1:].cpu()
    assert torch.equal(y, Convolution(geometry, weight, None)(last))
    index = torch.arange(geometry.in_size, dtype=torch.int32).flip(0)[None]
    assert torch.equal(gather([x], index.to(card.device))[-1:].cpu(), last.flip(1))


@every_ring
def test_sums_of_shares_wrap_on_the_card(card, ring):
    sources, bias = [integers((3, 90), ring, seed=seed) for seed in range(3)], integers((9,), ring)
    coefficients = [-7, (1 << 31) + 5, 1 << 40]
    on_card = combine([x.to(card.device) for x in sources], coefficients, bias.to(card.device))
    assert torch.equal(on_card.cpu(), combine(sources, coefficients, bias))


@every_ring
@pytest.mark.parametrize("where", ["cpu", "card"])
@pytest.mark.parametrize(("batch", "rows", "depth", "columns"), [(3, 5, 37, 11), (4, 2, 1, 1), (1, 1, 9, 2)])
def test_batched_matmul(request, where, ring, batch, rows, depth, columns):
    device = request.getfixturevalue("card").device if where == "card" else "cpu"
    x, weight = integers((batch, rows, depth), ring), integers((batch, depth, columns), ring, seed=1)
    assert torch.equal(matmul(x.to(device), weight.to(device)).cpu(), x @ weight)


def test_matrices_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="Cannot multiply"):
        matmul(integers((2, 5, 3), torch.int32), integers((3, 2, 4), torch.int32))


def test_an_op_on_the_card_follows_the_current_stream(card):
    index = torch.zeros(1, 1, dtype=torch.int32, device=card.device)
    x = torch.zeros_like(index)
    gather([x], index).item()  # the first launch loads the kernel, and waits for every stream
    with torch.cuda.stream(torch.cuda.Stream(card.device)):
        torch.cuda._sleep(100_000_000)
        assert gather([x.fill_(7)], index).item() == 7


def test_an_op_on_the_card_refuses_a_tensor_on_the_cpu(card):
    x = torch.zeros(1, 1, dtype=torch.int32)
    for arguments in (x.to(card.device), x), (x, x.to(card.device)):
        with pytest.raises(RuntimeError, match="one device"):
            card.ops.gather(*arguments)
