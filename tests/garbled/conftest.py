import pytest
import torch
from torch import nn

import secinfer


@pytest.fixture
def images():
    return torch.randn(8, 1, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers).eval()


@pytest.fixture
def secure(model, images):
    with secinfer.compile(model, images, backend=secinfer.Garbled("ring")) as module:
        yield module
