"""The models, and the rows that each is timed in."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks import dash_models, models
from secinfer import Garbled, Quad, Tabula, Trio


class Case(NamedTuple):
    """`rows` has, for each of `SETTINGS`, the ways in: a method of `Subject`, with a batch size or none."""

    model: Callable[[], nn.Module | Path]
    data: Callable[[], Tensor]  # all of it calibrates
    rows: dict[str, str]
    real: bool = False


SETTINGS: dict[str, dict[str, Any]] = {
    "trio": {},
    "trio, public weights": {"backend": Trio(weights="public")},
    "trio, key bits": {"backend": Trio(key_bits=8)},
    "trio, argmax": {"output": "argmax"},
    "trio, 64 bits": {"tolerance": 2e-5},
    "quad": {"backend": Quad()},
    "garbled": {"backend": Garbled()},
    "garbled, crt": {"backend": Garbled(realization="crt")},
    "garbled, boolean": {"backend": Garbled(realization="boolean")},
    "tabula": {"backend": Tabula()},
    "tabula, dealer": {"backend": Tabula(preprocessing="dealer")},
    "tabula, value table": {"backend": Tabula(bits=8, table="value")},
}


def noise(*shape: int) -> Callable[[], Tensor]:
    return lambda: torch.randn(shape, generator=torch.Generator().manual_seed(0))


def cifar10() -> Tensor:
    return models.cifar10("train_2000")[0][:128]


def photos() -> Tensor:
    return models.photos(every=125)


def stack(*layers: nn.Module) -> nn.Module:
    """With a ReLU after each layer but the last."""
    return models.kaiming(nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1])


def chain(layer: Callable[[int, int], nn.Module], *widths: int) -> Callable[[], nn.Module]:
    return lambda: stack(*map(layer, widths, widths[1:]))


def dash(name: str) -> Callable[[], nn.Module]:
    return lambda: models.kaiming(dash_models.dash_model(name))


def mobilenet() -> nn.Module:
    import torchvision

    return models.settle_norms(models.kaiming(torchvision.models.mobilenet_v2()), photos())


def convolutions(size: int, groups: int = 1) -> Callable[[int, int], nn.Module]:
    return partial(nn.Conv2d, kernel_size=size, padding="same", groups=groups)


def _odd(batch: int) -> dict[str, str]:
    return {"trio": f"call:1 call:{batch} simulate:{batch}"}


CASES = {
    "tiny MLP": Case(
        chain(nn.Linear, 12, 16, 16, 3),
        noise(256, 12),
        {
            "trio": "compile first_call:1 call:1 call:10000 simulate:1 simulate:10000",
            "quad": "call:1",
            "garbled": "call:1 call:100",
            "tabula": "call:1 call:100",
        },
    ),
    "wide MLP": Case(chain(nn.Linear, 2048, 2048, 2048, 10), noise(64, 2048), _odd(64)),
    "depthwise": Case(chain(convolutions(3, 72), 72, 72, 72), noise(8, 72, 56, 56), _odd(8)),
    "groups of 4": Case(chain(convolutions(3, 32), 128, 128, 128), noise(8, 128, 28, 28), _odd(8)),
    "1x1": Case(chain(convolutions(1), 24, 144, 24, 144), noise(8, 24, 56, 56), _odd(8)),
    "odd widths": Case(chain(convolutions(3), 7, 19, 37, 53, 5), noise(8, 7, 45, 31), _odd(8)),
    "few channels": Case(chain(convolutions(5), 1, 4, 4, 1), noise(8, 1, 192, 192), _odd(8)),
    "long 1-D": Case(chain(partial(nn.Conv1d, kernel_size=15), 1, 8, 8, 2), noise(8, 1, 48_000), _odd(8)),
    "Model A": Case(
        dash("A"),
        noise(64, *dash_models.MNIST),
        {
            "trio": "call:1 call:256",
            "garbled": "first_call:1 call:1 prepare:8 prepared:1",
            "garbled, crt": "call:1",
            "garbled, boolean": "call:1",
            "tabula": "call:1",
            "tabula, value table": "call:1",
        },
        real=True,
    ),
    "Model F": Case(
        dash("F"),
        noise(16, *dash_models.CIFAR10),
        {"garbled": "compile first_call:1 call:1 prepare:1 prepared:1", "garbled, crt": "call:1"},
        real=True,
    ),
    "ResNet-20": Case(
        partial(models.trained_resnet, 20),
        cifar10,
        {
            "trio": "compile first_call:1 call:1 call:32 processes:1 processes:32 connect:1 connect:32 "
            "command_infer:32 simulate:1 simulate:256 report:256",
            "trio, argmax": "call:32",
            "trio, 64 bits": "compile call:32 simulate:256",
            "garbled": "call:1 connect:1",
            "tabula": "compile first_call:1 call:1 prepare:4 prepared:4 processes:1 simulate:256",
            "tabula, dealer": "call:4",
        },
        real=True,
    ),
    "ResNet-20, ONNX": Case(
        lambda: models.DATA / "onnx" / "ace_cifar10_resnet20.onnx",
        cifar10,
        {"trio": "compile command_compile call:32"},
        real=True,
    ),
    "ResNet-32": Case(
        partial(models.trained_resnet, 32),
        cifar10,
        {
            "trio": "call:1 call:16 avx2:16 prepare:16 prepared:16 simulate:256",
            "trio, public weights": "call:16",
            "trio, key bits": "call:16",
            "quad": "first_call:1 call:1 call:16",
        },
        real=True,
    ),
    "VGG-16": Case(
        models.vgg16,
        noise(64, 3, 32, 32),
        {
            "trio": "compile first_call:1 call:1 call:16 processes:16 simulate:1 simulate:64",
            "quad": "call:16",
        },
        real=True,
    ),
    "ResNet-50": Case(
        models.resnet50,
        noise(64, 3, 32, 32),
        {"trio": "compile first_call:1 call:1 call:16 simulate:64"},
        real=True,
    ),
    "ResNet-18": Case(
        models.trained_resnet18,
        photos,
        {"trio": "compile first_call:1 call:1 call:4 simulate:1 simulate:8"},
        real=True,
    ),
    "MobileNetV2": Case(mobilenet, photos, {"trio": "compile first_call:1 call:1 simulate:8"}, real=True),
    "BERT layer": Case(
        models.bert_layer,
        noise(8, 128, 768),
        {"trio": "compile first_call:1 call:1 call:4 simulate:8 report:8"},
        real=True,
    ),
}
