import pytest
import torch

import secinfer
from tests.api.helpers import mlp, noise


@pytest.fixture(scope="session")
def model():
    return mlp()


@pytest.fixture(scope="session")
def x():
    return noise(200, 12)


@pytest.fixture(scope="session")
def labels(model, x):
    """The float model gets 80% of them right."""
    best = model(x).argmax(1)
    return torch.where(torch.arange(len(x)) % 5 == 0, (best + 1) % 5, best)


@pytest.fixture(scope="session")
def secure(model, x):
    with secinfer.compile(model, x) as compiled:
        yield compiled
