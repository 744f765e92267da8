"""The models of Dash's Table 3 (Sander et al.), with no padding."""

import torch
from torch import nn

R = "ReLU"
MNIST, CIFAR10 = (1, 28, 28), (3, 32, 32)

# A number is a dense layer's outputs, and a tuple a convolution's input channels, outputs, size and stride.
# fmt: off
TABLE_3: dict[str, list[str | int | tuple[int, int, int, int]]] = {
    "A": [128, R, 128, R, 10],
    "B": [(1, 5, 5, 1), R, (5, 5, 3, 3), R, (5, 10, 3, 1), R, (10, 10, 3, 3), R, 100, R, 10],
    "C": [(1, 5, 4, 2), R, 100, R, 10],
    "D": [(1, 16, 6, 2), R, (16, 16, 6, 2), R, 100, R, 10],
    "F": [(3, 64, 3, 1), R, (64, 64, 3, 1), R, (64, 64, 2, 2), (64, 64, 3, 1), R, (64, 64, 3, 1), R,
          (64, 64, 2, 2), (64, 64, 3, 1), R, (64, 64, 1, 1), R, (64, 16, 1, 1), R, 10],
}
# fmt: on


def input_shape(name: str) -> tuple[int, int, int]:
    return CIFAR10 if name == "F" else MNIST


def dash_model(name: str) -> nn.Sequential:
    model = nn.Sequential()
    for layer in TABLE_3[name]:
        if isinstance(layer, tuple):
            model.append(nn.Conv2d(*layer))
        elif isinstance(layer, int):
            inputs = model(torch.zeros(1, *input_shape(name))).numel()
            model.extend([nn.Flatten(), nn.Linear(inputs, layer)])
        else:
            model.append(nn.ReLU())
    return model
