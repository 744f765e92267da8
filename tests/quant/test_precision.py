import itertools

import pytest
import torch
from torch import nn

import secinfer
from secinfer.quant.proof import Interval, linear_bounds
from tests.api.helpers import assert_right, cnn, mlp, noise, relative_error
from tests.frontend.zoo import Model

X = noise(64, 12)


@pytest.mark.parametrize("quant", [secinfer.ScaleQuant(), secinfer.SimpleQuant()], ids=str)
def test_a_tighter_tolerance_is_met_and_costs_more(quant):
    costs = []
    for tolerance in (0.2, 0.02, 0.002):
        with secinfer.compile(mlp(), X, quant=quant, tolerance=tolerance) as secure:
            assert_right(secure, mlp(), X, tolerance=tolerance)
            assert relative_error(secure(X), mlp()(X)) > tolerance / 10, "it is not the cheapest"
            costs.append(secure.last_run.online.bytes)
    assert costs == sorted(set(costs))


def test_an_offset_in_the_logits_hides_nothing():
    model = mlp()
    model[-1].bias.data += 1000
    assert_right(secinfer.compile(model, X), model, X)


def test_the_smallest_output_meets_the_tolerance_too():
    model = Model(lambda m, x: (m.a(x) * 1e4, m.b(x) * 1e-4), a=mlp(), b=mlp(seed=1))
    assert_right(secinfer.compile(model, X), model, X)


def test_simple_quant_is_dashs():
    model, alpha = mlp().double(), 37.0
    y = torch.round(X.double() * alpha)
    for depth, layer in enumerate(model[::2], start=2):
        y = y @ torch.round(layer.weight * alpha).T + torch.round(layer.bias * alpha**depth)
        y = y.relu() if depth < 4 else y / alpha**depth
    secure = secinfer.compile(model, X.double(), quant=secinfer.SimpleQuant(alpha=alpha))
    torch.testing.assert_close(secure(X.double()), y.detach(), rtol=1e-12, atol=0)


def test_scale_quant_with_fixed_bits_is_dashs():
    model, y = mlp().double(), torch.round(X.double() * 32)
    for layer in model[::2]:
        y = y @ torch.round(layer.weight * 32).T + torch.round(layer.bias * 32**2)
        y = y / 32**2 if layer is model[-1] else torch.floor((y + 16) / 32).relu()
    assert torch.equal(secinfer.compile(model, X.double(), quant=secinfer.ScaleQuant(bits=5))(X.double()), y)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (
            nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(12, 12), nn.ReLU()))),
            {"quant": secinfer.SimpleQuant()},
        ),
        (mlp(), {"tolerance": 1e-12}),
        (mlp(), {"quant": secinfer.ScaleQuant(bits=40)}),
    ],
    ids=["deep SimpleQuant", "tiny tolerance", "too many bits"],
)
def test_an_unreachable_precision_names_the_layer(model, options):
    with pytest.raises(secinfer.PrecisionError, match=r"^\d+ .*needs \d+ bits"):
        secinfer.compile(model, X, **options)


@pytest.mark.parametrize("factor", [0.0, 1e-6])
def test_a_branch_with_zero_or_tiny_weights(factor):
    model = Model(lambda m, x: m.out((x + m.branch(x)).relu()), branch=nn.Linear(12, 12), out=mlp())
    for parameter in model.branch.parameters():
        parameter.data *= factor
    assert_right(secinfer.compile(model, X), model, X)


def test_a_layer_that_calibration_never_woke_keeps_its_precision():
    torch.manual_seed(0)
    model = Model(lambda m, x: m.a(x.relu()) + m.b((-x).relu()), a=nn.Linear(12, 5), b=nn.Linear(12, 5))
    assert_right(secinfer.compile(model, X.abs()), model, -X.abs(), tolerance=0.05)


def test_compiling_is_repeatable_and_leaves_torchs_generator_alone():
    x, model = noise(16, 2, 8, 8), cnn()
    state = torch.get_rng_state()
    first = secinfer.compile(model, x)
    assert torch.equal(torch.get_rng_state(), state)
    with torch.inference_mode():
        assert torch.equal(secinfer.compile(model, x).simulate(x), first.simulate(x))


@pytest.mark.parametrize("source", [Interval(-8, 7), Interval(0, 15), Interval(-(2**40), 2**40)])
def test_linear_bounds_hold_and_are_tight(source):
    weight = torch.randint(-(2**15), 2**15, (3, 6), generator=torch.manual_seed(0))
    bias = torch.tensor([5, -90000, 0])
    corners = torch.tensor(list(itertools.product(source, repeat=6))) @ weight.T + bias
    low, high = linear_bounds(weight.double(), bias.double(), source)
    assert 0 <= int(corners.min()) - low <= -low >> 26
    assert 0 <= high - int(corners.max()) <= high >> 26


@pytest.mark.parametrize("headroom", [2, 6])
def test_a_node_that_only_another_shape_has_loses_no_precision(headroom):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(512, 32, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    secure = secinfer.compile(model, noise(64, 512, 3, 3), headroom=headroom)
    same, larger = (noise(16, 512, 1, 1).expand(-1, -1, size, size) for size in (3, 4))
    assert_right(secure, model, larger, tolerance=1.1 * relative_error(secure(same), model(same)))


def test_a_running_sum_with_odd_factors_does_not_keep_growing():
    def forward(m, x):
        state = m.cell(x)
        for _ in range(12):
            state = 0.9 * state + 0.1 * m.cell(state).relu() + m.cell(x)
        return state

    torch.manual_seed(0)
    model = Model(forward, cell=nn.Linear(12, 12))
    assert_right(secinfer.compile(model, X), model, X)


@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_inputs_far_from_the_size_of_the_biases(size):
    model, x = mlp().double(), X.double() * size
    assert_right(secinfer.compile(model, x), model, x)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_absurd_sizes_are_refused(size):
    with pytest.raises(secinfer.PrecisionError, match="argument 'input' reaches"):
        secinfer.compile(mlp().double(), X.double() * size)
