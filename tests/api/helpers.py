import torch
from torch import nn
from torch.utils._pytree import tree_flatten

from tests.frontend.zoo import settled


def mlp(inputs=12, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 5)
    ).eval()


def cnn():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(2, 6, 3, padding=1),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3),
    ]
    return settled(nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def relative_error(y, expected):
    y, expected = y.double(), expected.detach().double()
    spread = (expected - expected.mean()).norm()
    return float((y - expected).norm() / (spread or expected.norm() or 1))


def assert_right(secure, model, *args, tolerance=0.02, exact=True, **kwargs):
    """The protocol equals the simulator if `exact`, and has the model's structure, types and values."""
    results = secure(*args, **kwargs), secure.simulate(*args, **kwargs), model(*copies(args), **kwargs)
    (ys, structure), (simulated, _), (expected, wanted) = map(tree_flatten, results)
    assert structure == wanted
    for y, twin, truth in zip(ys, simulated, expected, strict=True):
        if not isinstance(truth, torch.Tensor):
            assert y == truth
            continue
        assert (y.shape, y.dtype, y.requires_grad) == (truth.shape, truth.dtype, False)
        assert torch.equal(y, twin) or not exact
        if truth.is_floating_point():
            assert relative_error(y, truth) <= tolerance
        else:
            assert (y == truth).float().mean() >= 0.9  # near ties may fall either way


def copies(args):
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in args]


X = noise(64, 12)  # what the `secure` fixture is calibrated on
