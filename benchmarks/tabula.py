"""The two-party backend on trained models: its speed beside SPU's Cheetah, and its accuracy.

python -m benchmarks.tabula [speed] [accuracy] [resnet18]
"""

from typing import Literal

import torch
from torch import Tensor

import secinfer
from benchmarks import models
from benchmarks.measures import peak_bytes, relative_error, share_right
from benchmarks.parts import run_parts
from benchmarks.table import Table
from benchmarks.timing import peer_scale
from secinfer import Cost, SecureModule, Tabula

CHEETAH_SECONDS = 13.3
RELUS = 303_104  # in ResNet-32


def resnet32(backend: Tabula, launch: Literal["threads", "processes"] = "threads") -> SecureModule:
    calibration = models.cifar10("train_2000")[0][:256]
    return secinfer.compile(models.trained_resnet(32), calibration, backend=backend, launch=launch)


def phases(secure: SecureModule, x: Tensor, repeats: int) -> tuple[Cost, Cost]:
    """The offline and the online phase of that batch, each from the run with its median time."""
    runs = []
    for _ in range(repeats):
        offline = secure.prepare(len(x))
        secure(x)
        assert secure.last_run is not None
        runs.append((offline, secure.last_run.online))
    offline, online = (
        sorted(each, key=lambda cost: cost.seconds)[repeats // 2] for each in zip(*runs, strict=True)
    )
    return offline, online


def agreement(y: Tensor, expected: Tensor) -> dict[str, str]:
    return {
        "same class": f"{share_right(y, expected.argmax(1)):.2%}",
        "error": f"{relative_error(y, expected):.2%}",
    }


def speed() -> None:
    scale, table, images = peer_scale(), Table(), models.cifar10("test")[0][:8]
    for name, backend, launch, batches in (
        ("default", Tabula(), "threads", (1, 8)),
        ("default", Tabula(), "processes", (1,)),
        ('`preprocessing="dealer"`', Tabula(preprocessing="dealer"), "threads", (1,)),
        ('`bits=8, table="value"`', Tabula(bits=8, table="value"), "threads", (1,)),
    ):
        with resnet32(backend, launch) as secure:
            for batch in batches:
                offline, online = phases(
                    secure, images[:batch], 5 if (batch, backend.table) == (1, "sign") else 1
                )
                speed_up = CHEETAH_SECONDS * batch / (offline.seconds + online.seconds)
                table.row(
                    {
                        "setting": name,
                        "launch": launch,
                        "batch": batch,
                        "offline s": f"{offline.seconds:.2f}",
                        "offline MB": f"{offline.bytes / 1e6:.0f}",
                        "offline rounds": offline.rounds,
                        "stored B a ReLU": round(offline.stored_bytes / batch / RELUS),
                        "online ms": round(online.seconds * 1e3),
                        "online MB": f"{online.bytes / 1e6:.2f}",
                        "online rounds": online.rounds,
                        "speed-up, scaled (unscaled)": f"{speed_up * scale:.1f}x ({speed_up:.1f}x)",
                    }
                )


@torch.no_grad()
def accuracy() -> None:
    (images, labels), model = models.cifar10("test"), models.trained_resnet(32)
    expected, simulated = (
        torch.cat([model(part) for part in images.split(100)]),
        resnet32(Tabula()).simulate(images),
    )
    right = {
        name: f"{share_right(y, labels):.2%}" for name, y in (("float", expected), ("secure", simulated))
    }
    Table().row(
        {"model": "ResNet-32", "images": f"{len(images):,}", **right, **agreement(simulated, expected)}
    )


@torch.no_grad()
def resnet18() -> None:
    """One streamed call. The peak is the whole process's, so this comes first, or alone."""
    model, photos = models.trained_resnet18(), models.photos(every=15)
    with secinfer.compile(model, photos[:32], backend="tabula") as secure:
        y, run = secure(photos[64:65]), secure.last_run
    assert run is not None
    Table().row(
        {
            "model": "ResNet-18, 224x224",
            "offline s": f"{run.offline.seconds:.1f}",
            "offline MB": f"{run.offline.bytes / 1e6:,.0f}",
            "online s": f"{run.online.seconds:.2f}",
            "online MB": f"{run.online.bytes / 1e6:.1f}",
            "online rounds": run.online.rounds,
            "peak GB": f"{peak_bytes() / 1e9:.1f}",
            **agreement(y, model(photos[64:65])),
        }
    )


if __name__ == "__main__":
    run_parts(resnet18, speed, accuracy)
