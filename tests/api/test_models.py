"""Whole models, from torch to the protocol."""

import random

import pytest
import torch
from torch import nn

import secinfer
from benchmarks import models
from tests.api.helpers import assert_right, noise
from tests.frontend.zoo import CASES, MIXING, Model, settled


@pytest.mark.parametrize("name", CASES)
def test_every_operation(name):
    model, arguments = CASES[name]()
    with secinfer.compile(model, arguments(9)) as secure:
        assert_right(secure, model, *arguments(9))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["quad", "garbled", "tabula"])
@pytest.mark.parametrize("name", CASES)
def test_every_operation_on_the_other_backends(name, backend):
    model, arguments = CASES[name]()
    with secinfer.compile(model, arguments(9), backend=backend) as secure:
        if backend == "tabula":  # a few outputs, rounded at random
            assert_right(secure, model, *arguments(9), tolerance=0.04, exact=False)
        else:
            assert_right(secure, model, *arguments(9))


@pytest.mark.parametrize("name", sorted(MIXING)[:3])
def test_mixing_models_at_other_batch_sizes(name):
    model, arguments = CASES[name]()
    with secinfer.compile(model, arguments(9), headroom=3) as secure:
        for batch in (2, 14):
            assert_right(secure, model, *arguments(batch), tolerance=0.05)


def test_a_mixing_model_is_never_split(monkeypatch):
    monkeypatch.setattr(secinfer.Trio, "piece", lambda self, plan: 1)
    model = Model(lambda m, x: m.dense(x - x.mean(0)).relu() + x.roll(1, 0), dense=nn.Linear(6, 6)).eval()
    with secinfer.compile(model, noise(40, 6)) as secure:
        for batch in (1, 3, 300):
            assert_right(secure, model, noise(batch, 6, seed=batch), tolerance=0.04)


def random_layer(choose, channels):
    width = choose([1, 3, 8, 17])
    convolution = nn.Conv2d(channels, width, (choose([1, 2, 3]), choose([1, 3])), choose([1, 1, 2]), 1)
    inner = nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1, groups=choose([1, channels])), nn.ReLU()
    )
    return choose(
        [
            convolution,
            nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()),
            Model(lambda m, x: x + m.inner(x), inner=inner),
            Model(lambda m, x: torch.cat([m.inner(x), -0.3 * x], 1), inner=inner),
            nn.BatchNorm2d(channels),
            nn.MaxPool2d(choose([2, 3]), choose([1, 2]), 1, ceil_mode=choose([False, True])),
            nn.AvgPool2d(choose([2, 3]), choose([1, 2]), 1, count_include_pad=choose([False, True])),
            nn.AdaptiveAvgPool2d(choose([2, 3, 5])),
        ]
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_models(seed):
    torch.manual_seed(seed)
    choose = random.Random(seed).choice
    x = noise(choose([2, 5, 33]), choose([1, 3]), choose([4, 7, 13]), choose([5, 8]), seed=seed)
    model = nn.Sequential()
    for _ in range(choose([2, 4, 6])):
        settled(model.append(random_layer(choose, model(x).shape[1])))
    tolerance = choose([0.05, 0.02, 1e-4])
    backend = secinfer.Trio(adder=choose(["auto", "ripple"]))
    with secinfer.compile(model, x, tolerance=tolerance, backend=backend) as secure:
        assert_right(secure, model, x, tolerance=tolerance)


@pytest.mark.skipif(not models.DATA.is_dir(), reason="SECINFER_DATA does not name the trained models' folder")
@pytest.mark.parametrize(("backend", "launch"), [("trio", "threads"), ("quad", "processes")])
def test_the_trained_resnet32(backend, launch):
    model, images = models.trained_resnet(32), models.cifar10("test")[0][:200]
    with secinfer.compile(
        model, models.cifar10("train_2000")[0][:128], backend=backend, launch=launch
    ) as secure:
        simulated = secure.simulate(images)
        assert torch.equal(secure(images[:70]), simulated[:70])  # two pieces, with messages of megabytes
    with torch.no_grad():
        assert (simulated.argmax(1) == model(images).argmax(1)).float().mean() >= 0.99


@pytest.mark.parametrize("calibration", [noise(8, 6), None], ids=["calibrated", "deferred"])
@pytest.mark.parametrize(
    "forward",
    [lambda m, x: m.dense(x.flip(0) + x), lambda m, x: (m.dense(x), m.constant), lambda m, x: (x[:, :0], x)],
    ids=["mixing", "a shared result", "a result of no width"],
)
@pytest.mark.filterwarnings("ignore:Calibrating again")
def test_values_with_no_elements(forward, calibration):
    model = Model(forward, dense=nn.Linear(6, 3), constant=noise(4))
    with secinfer.compile(model, calibration) as secure:
        assert_right(secure, model, noise(0, 6))
        assert_right(secure, model, noise(8, 6))
