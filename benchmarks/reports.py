"""What `secure.report` costs, and its estimated times against real calls under `network=`.

python -m benchmarks.reports [cost] [estimates]
"""

import itertools
from functools import partial

import torch

import secinfer
from benchmarks.dash_models import dash_model, input_shape
from benchmarks.models import cifar10, kaiming, trained_resnet
from benchmarks.parts import run_parts
from benchmarks.table import Table
from benchmarks.timing import timed, timings
from secinfer.reports.times import LAN, WAN

CASES = [
    ("trio", "ResNet-32", 1),
    ("trio", "ResNet-32", 16),
    ("quad", "ResNet-32", 1),
    ("garbled", "Model D", 1),
    ("tabula", "Model D", 1),
]


@torch.no_grad()
def cost() -> None:
    model, (images, labels) = trained_resnet(32), cifar10("train_2000")
    secure = secinfer.compile(model, images[:256])
    secure.report(images[:16])
    works = {
        "plain torch s": lambda: [model(part) for part in images.split(64)],
        "simulate s": lambda: secure.simulate(images),
        "report s": lambda: secure.report((images, labels)),
    }
    Table().row(
        {"model": "ResNet-32", "images": "2,000", **{k: round(timed(x)[1], 1) for k, x in works.items()}}
    )


def estimates() -> None:
    table, noise = Table(), torch.randn(64, *input_shape("D"), generator=torch.Generator().manual_seed(0))
    models = {
        "ResNet-32": (trained_resnet(32), cifar10("train_2000")[0][:64]),
        "Model D": (kaiming(dash_model("D")), noise),
    }
    for (backend, name, batch), network in itertools.product(CASES, (LAN, WAN)):
        model, x = models[name]
        with secinfer.compile(model, x, backend=backend, network=network) as secure:
            estimated = secure.report(batch=batch).seconds(network)
            measured = min(timings(partial(secure, x[:batch]), 1))
        table.row(
            {
                "backend": backend,
                "model": name,
                "batch": batch,
                "network": "LAN" if network is LAN else "WAN",
                "estimated s": round(estimated, 2),
                "measured s": round(measured, 2),
                "ratio": round(estimated / measured, 2),
            }
        )


if __name__ == "__main__":
    run_parts(cost, estimates)
