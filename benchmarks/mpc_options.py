"""What `prepare`, public weights and key bits change, on the trained ResNet-32.

python -m benchmarks.mpc_options
"""

import time
from functools import cache

import torch
from torch import Tensor

import secinfer
from benchmarks import models
from benchmarks.measures import share_right
from benchmarks.table import Table
from secinfer.backends.mpc.backend import MpcBackend
from secinfer.module import SecureModule

BATCH, REPEATS = 16, 5


def compiled(backend: MpcBackend) -> SecureModule:
    calibration = models.cifar10("train_2000")[0][:256]
    return secinfer.compile(models.trained_resnet(32), calibration, backend=backend, launch="processes")


@cache
def accuracy(key_bits: int | None) -> str:
    """From `simulate`. No other option changes the plan."""
    images, labels = models.cifar10("test")
    scores = compiled(secinfer.Trio(key_bits=key_bits)).simulate(images)
    return f"{share_right(scores, labels):.2%}"


def measure(secure: SecureModule, x: Tensor, *, prepared: bool) -> dict[str, object]:
    seconds, stored = [], 0
    for _ in range(1 + REPEATS):
        if prepared:
            stored = secure.prepare(len(x)).stored_bytes
        began = time.perf_counter()
        secure(x)
        seconds.append(time.perf_counter() - began)
    run = secure.last_run
    assert run is not None
    return {
        "ms": round(min(seconds) * 1e3),
        "offline MB": round(run.offline.bytes / 1e6, 1),
        "online MB": round(run.online.bytes / 1e6, 1),
        "rounds": run.online.rounds,
        "stored MB": round(stored / 1e6, 1) or "",
    }


def main() -> None:
    table, x = Table(), models.cifar10("test")[0][:BATCH]
    for protocol in (secinfer.Trio, secinfer.Quad):
        options = {
            "": protocol(),
            '`weights="public"`': protocol("public"),
            "`key_bits=8`": protocol(key_bits=8),
        }
        for option, backend in options.items():
            with compiled(backend) as secure:
                assert backend.key_bits or torch.equal(secure(x), secure.simulate(x))
                for label in [option] if option else ["default", "after `prepare`"]:
                    row = measure(secure, x, prepared="prepare" in label)
                    table.row(
                        {
                            "backend": backend.name,
                            "setting": label,
                            **row,
                            "accuracy": accuracy(backend.key_bits),
                        }
                    )


if __name__ == "__main__":
    main()
