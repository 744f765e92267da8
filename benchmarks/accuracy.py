"""Accuracy, compile time and simulation time of the trained ResNets, at default settings.

python -m benchmarks.accuracy
"""

import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.measures import relative_error, share_right
from benchmarks.table import Table
from benchmarks.timing import timed


@torch.no_grad()
def measure(
    model: nn.Module, calibration: Tensor, images: Tensor, labels: Tensor, batch: int
) -> dict[str, str]:
    secure, compiling = timed(lambda: secinfer.compile(model, calibration))
    expected, plain = timed(lambda: torch.cat([model(part) for part in images.split(batch)]))
    simulated, simulating = timed(lambda: secure.simulate(images))
    with secure:
        assert torch.equal(secure(images[:batch]), simulated[:batch]), "the protocol differs from simulate"

    return {
        "images": f"{len(images):,}",
        "float": f"{share_right(expected, labels):.2%}",
        "secure": f"{share_right(simulated, labels):.2%}",
        "same class": f"{share_right(simulated, expected.argmax(1)):.2%}",
        "error": f"{relative_error(simulated, expected):.2%}",
        "compile s": f"{compiling:.1f}",
        "simulate s": f"{simulating:.1f}",
        "plain torch s": f"{plain:.1f}",
    }


def main() -> None:
    table, photos = Table(), models.photos()
    row = measure(models.trained_resnet18(), photos[::15][:64], photos, torch.arange(len(photos)), 8)
    table.row({"model": "ResNet-18", **row})
    row = measure(
        models.trained_resnet(32), models.cifar10("train_2000")[0][:256], *models.cifar10("test"), 100
    )
    table.row({"model": "ResNet-32", **row})


if __name__ == "__main__":
    main()
