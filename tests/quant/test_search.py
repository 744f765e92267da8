"""The search for precision needs few passes over the data."""

import pytest
import torch
from torch import nn

import secinfer
from secinfer.plan.simulator import Simulator
from secinfer.quant import quantized, sensitivity
from secinfer.quant.calibration import observe
from secinfer.quant.lower import Rounding
from secinfer.quant.scales import Site
from tests.api.helpers import mlp, noise, relative_error
from tests.frontend.checks import traced


@pytest.fixture
def simulated(monkeypatch):
    """The number of samples in each call of a simulator."""
    counts, call = [], Simulator.__call__

    def counted(self, inputs, *args, **kwargs):
        counts.append(len(inputs[0]))
        return call(self, inputs, *args, **kwargs)

    monkeypatch.setattr(Simulator, "__call__", counted)
    return counts


def test_a_plan_that_misses_is_dropped_early_and_the_last_sees_every_sample(monkeypatch, simulated):
    def hopeful(*args):
        return [gain / 9 for gain in sensitivity.noise_gains(*args)]

    monkeypatch.setattr("secinfer.quant.schemes.noise_gains", hopeful)
    monkeypatch.setattr(quantized, "_PART_ELEMENTS", 1)
    model, x = mlp(), noise(512, 12)
    secure = secinfer.compile(model, x)
    assert 512 < sum(simulated) < 1024
    assert relative_error(secure.simulate(x), model(x)) <= 0.02


def gains(model, x):
    graph = traced(model, x).graph
    sites = [(0, "value"), (1, "weight")]
    roundings = [Rounding(Site("", kind), at, 0, 1.0, 1.0) for at, kind in sites]
    return sensitivity.noise_gains(observe(graph, [x]), roundings)


def test_an_outlying_sample_counts_wherever_it_stands(monkeypatch):
    torch.manual_seed(0)
    model, x = nn.Linear(12, 200), noise(32, 12)
    x[5] *= 50
    expected = gains(model, x)
    monkeypatch.setattr(sensitivity, "_MOST_SAMPLES", 4)
    assert gains(model, x) == pytest.approx(expected, rel=0.3)


def test_a_wide_layers_gain_is_that_of_its_gradient(monkeypatch):
    torch.manual_seed(0)
    model, x = nn.Linear(64, 64), noise(4, 64)
    by_rows = gains(model, x)
    monkeypatch.setattr(sensitivity, "_is_wide", lambda *_: False)
    assert by_rows == pytest.approx(gains(model, x), rel=1e-5)
