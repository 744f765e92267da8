"""Small models, compiled and saved once for all the tests that need them."""

from functools import cache

import torch
from torch import nn

import secinfer
from tests.api.helpers import noise

FEATURES = 6


def tiny(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(FEATURES, 8), nn.ReLU(), nn.Linear(8, 3)).eval()


def inputs(samples, seed=1):
    return noise(samples, FEATURES, seed=seed)


def compiled(backend="trio", seed=0):
    """For saving and simulating. Calling it would start servers that outlive the test."""
    return _compile(backend, seed)


@cache
def _compile(backend, seed):
    return secinfer.compile(tiny(seed), inputs(64, seed=0), backend=backend)


def assert_like_simulation(y, secure, x):
    """Bit for bit, unless the backend rounds at random."""
    expected = secure.simulate(x)
    if secure.backend.rounds_at_random:
        assert y.shape == expected.shape
        assert (y - expected).abs().max() < 0.1
    else:
        assert torch.equal(y, expected)


def assert_serves(remote, backend="trio"):
    assert_like_simulation(remote(x := inputs(2)), compiled(backend), x)
