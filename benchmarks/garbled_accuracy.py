"""Trains Dash's Models A to D on MNIST, and measures their garbled accuracy and the trained ResNet-32's.

python -m benchmarks.garbled_accuracy [A B C D ResNet-32]
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import secinfer
from benchmarks import models
from benchmarks.dash_models import dash_model
from benchmarks.measures import share_right
from benchmarks.table import Table
from secinfer.quant.schemes import Quantization

PAPER = {"A": 97.76, "B": 96.73, "C": 98.10, "D": 98.84, "ResNet-32": 85.67}  # Table 5; the last is Model f's
EPOCHS, BATCH = 12, 128
ALPHA = 64


def train(name: str, images: Tensor, labels: Tensor) -> nn.Module:
    """One cycle of AdamW, with each batch moved by up to a pixel."""
    torch.manual_seed(0)
    model, padded = models.kaiming(dash_model(name)), F.pad(images, (1, 1, 1, 1))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, EPOCHS * -(-len(images) // BATCH))
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            down, across = torch.randint(3, (2,)).tolist()
            optimizer.zero_grad()
            moved = padded[batch, :, down : down + 28, across : across + 28]
            F.cross_entropy(model(moved), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model


def garbled_accuracy(
    model: nn.Module, quant: Quantization, calibration: Tensor, test: tuple[Tensor, Tensor], garbled: int
) -> float:
    """By simulation, once the protocol has given the same bits for the first `garbled` images."""
    images, labels = test
    with secinfer.compile(model, calibration, backend="garbled", quant=quant) as secure:
        simulated = secure.simulate(images)
        assert torch.equal(secure(images[:garbled]), simulated[:garbled]), (
            "the protocol differs from simulate"
        )
    return 100 * share_right(simulated, labels)


def main(names: list[str]) -> None:
    table = Table()
    fixed: Quantization
    for name in names:
        if name == "ResNet-32":
            model, fixed, garbled = models.trained_resnet(32), secinfer.ScaleQuant(bits=5), 4
            calibration, test = models.cifar10("train_2000")[0][:256], models.cifar10("test")
        else:
            images, labels = models.mnist("train")
            model, fixed, garbled = train(name, images, labels), secinfer.SimpleQuant(alpha=ALPHA), 100
            calibration, test = images[:256], models.mnist("test")
        with torch.no_grad():
            plain = 100 * share_right(torch.cat([model(part) for part in test[0].split(100)]), test[1])
        first, second = (
            garbled_accuracy(model, quant, calibration, test, garbled)
            for quant in (fixed, secinfer.ScaleQuant())
        )
        table.row(
            {
                "model": name,
                "float": f"{plain:.2f}",
                "fixed setting": f"`{fixed}`",
                "garbled with it": f"{first:.2f}",
                "garbled with `ScaleQuant()`": f"{second:.2f}",
                "Dash's Table 5": f"{PAPER[name]:.2f}",
            }
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(PAPER))
