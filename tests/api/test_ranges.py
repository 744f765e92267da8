"""Never silently wrong: ranges with calibration given, and recalibration without it."""

import warnings

import pytest
import torch
from torch import nn

import secinfer
from tests.api.helpers import assert_right, mlp, noise
from tests.frontend.zoo import Model

X = noise(64, 12)


@pytest.mark.parametrize("calibration", [X, None], ids=["calibrated", "deferred"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_are_refused_before_anything_is_sent(calibration, value):
    bad = X.clone()
    bad[[3, 7], 2] = value
    with secinfer.compile(mlp(), calibration) as secure:
        for call in (secure, secure.simulate):
            with pytest.raises(secinfer.RangeError, match=r"NaN or infinity.*samples 3, 7") as caught:
                call(bad)
            assert caught.value.samples == [3, 7]
        assert secure.last_run is None
        assert_right(secure, mlp(), X)


@pytest.mark.parametrize("headroom", [0, 2])
def test_an_input_has_its_headroom_and_no_more(headroom):
    with secinfer.compile(nn.Flatten(), X, headroom=headroom) as secure:
        assert_right(secure, nn.Flatten(), X * 2**headroom)
        with pytest.raises(secinfer.RangeError, match="outside the declared range"):
            secure(X * 2**headroom * 1.01)


@pytest.mark.parametrize("given", [True, False], ids=["calibrated", "deferred"])
def test_a_known_input_range_is_exact(given):
    x = torch.rand(64, 12, generator=torch.manual_seed(0))
    x[0, :2] = torch.tensor([0.0, 1.0])
    with secinfer.compile(mlp(), x if given else None, input_range=(0, 1)) as secure:
        assert_right(secure, mlp(), x)
        with pytest.raises(secinfer.RangeError, match=r"\[0, 1\], in sample 0"):
            secure(x[:1] - 0.001)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{}, {"output": "argmax"}, {"quant": secinfer.SimpleQuant()}], ids=str)
def test_an_input_in_range_that_overflows_an_inner_layer(sign, options):
    model, x = mlp(inputs=400), noise(32, 400)
    with secinfer.compile(model, x, **options) as secure:
        expected, aimed = secure(x), x.clone()
        aimed[5] = sign * 3 * x.abs().max() * model[0].weight[0].detach().sign()
        expected[5] = 0
        for call in (secure, secure.simulate):
            with pytest.raises(secinfer.RangeError, match=r"activation.*sample 5") as caught:
                call(aimed)
            assert caught.value.samples == [5]
            assert torch.equal(caught.value.output, expected)
        assert torch.equal(secure(x), secure.simulate(x))


def test_an_overflow_in_the_float_model_is_located():
    model = mlp()
    model[2].weight.data[0] = 1e38
    with pytest.raises(secinfer.RangeError, match="NaN or infinity at 2"):
        secinfer.compile(model, X)


def test_deferred_calibration_is_quiet_until_it_must_change():
    with secinfer.compile(mlp()) as secure, warnings.catch_warnings():
        warnings.simplefilter("error")
        assert secure(X[:0]).shape == (0, 5)
        assert_right(secure, mlp(), X)
        assert_right(secure, mlp(), noise(50, 12, seed=1))
        with pytest.warns(UserWarning, match="leaves the calibrated range") as caught:
            assert_right(secure, mlp(), X * 100)
        assert [warning.filename.endswith("helpers.py") for warning in caught] == [True]
        assert_right(secure, mlp(), X)


def test_deferred_calibration_keeps_the_tolerance_on_much_smaller_inputs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 8, bias=False), nn.ReLU(), nn.Linear(8, 3, bias=False))
    with secinfer.compile(model) as secure:
        assert_right(secure, model, X)
        with pytest.warns(UserWarning, match="would have an error"):
            assert_right(secure, model, X / 1000)


@pytest.mark.filterwarnings("ignore:Calibrating again")
def test_deferred_calibration_follows_inputs_of_any_size():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 8, bias=False), nn.ReLU(), nn.Linear(8, 3, bias=False))
    with secinfer.compile(model) as secure:
        for size in (0, 1e-12, 1e12, 1):
            assert_right(secure, model, X * size)


def test_each_input_keeps_its_range_whatever_the_order_of_the_keywords():
    model = Model(lambda m, a, b: a + b)
    a = torch.rand(8, 3, generator=torch.manual_seed(0))
    with secinfer.compile(model, {"a": a, "b": 100 * a}, input_range=[(0, 1), (0, 100)]) as secure:
        assert_right(secure, model, b=100 * a, a=a)
        with pytest.raises(secinfer.RangeError, match="argument 'a'"):
            secure(b=a, a=100 * a)
