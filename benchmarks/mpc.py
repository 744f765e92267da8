"""Trio's and Quad's speed at default settings, offline and online together, beside HPMPC's and SPU's.

python -m benchmarks.mpc [trio] [quad] [MODEL ...]
"""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.measures import megabytes
from benchmarks.table import Table
from benchmarks.timing import peer_scale, timings


class Peer(NamedTuple):
    backend: str  # ours, that it is compared with
    name: str
    batch: int
    seconds: float
    megabytes: float


class Case(NamedTuple):
    model: Callable[[], nn.Module]
    data: Callable[[], Tensor]  # 64 samples to calibrate on, then the ones to time
    launch: Literal["threads", "processes"]
    peers: list[Peer]


def noise() -> Tensor:
    return torch.randn(80, 3, 32, 32, generator=torch.Generator().manual_seed(0))


TRIO, QUAD, SPU = ("trio", "HPMPC Trio"), ("quad", "HPMPC Quad"), ("trio", "SPU ABY3")
BACKENDS = ("trio", "quad")
CASES = {
    "VGG-16": Case(
        models.vgg16,
        noise,
        "processes",
        [Peer(*TRIO, 16, 1.174, 195), Peer(*TRIO, 1, 0.122, 12.2), Peer(*QUAD, 16, 1.861, 338)],
    ),
    "ResNet-50": Case(
        models.resnet50,
        noise,
        "processes",
        [Peer(*TRIO, 16, 0.522, 187), Peer(*TRIO, 1, 0.141, 11.7), Peer(*QUAD, 16, 0.923, 320)],
    ),
    "ResNet-32": Case(
        partial(models.trained_resnet, 32),
        lambda: models.cifar10("train_2000")[0],
        "threads",
        [Peer(*SPU, 1, 2.68, 69)],
    ),
    "ResNet-18": Case(
        models.trained_resnet18, partial(models.photos, every=15), "threads", [Peer(*SPU, 1, 17.1, 802)]
    ),
}


def largest_party() -> str:
    """The peak resident memory of the spawned servers."""
    peaks = [
        int(line.split()[1])
        for child in psutil.Process().children()
        for line in Path(f"/proc/{child.pid}/status").read_text().splitlines()
        if line.startswith("VmHWM")
    ]
    return f"{max(peaks) * 1024 / 1e6:.0f}" if peaks else ""


def main(arguments: list[str]) -> None:
    backends = [name for name in arguments if name in BACKENDS]
    names = [name for name in arguments if name not in BACKENDS]
    scale, table = peer_scale(), Table()
    for backend, name in itertools.product(backends or BACKENDS, names or CASES):
        case = CASES[name]
        if not (peers := [peer for peer in case.peers if peer.backend == backend]):
            continue
        torch.manual_seed(0)
        data = case.data()
        with secinfer.compile(case.model(), data[:64], backend=backend, launch=case.launch) as secure:
            for peer in peers:
                x = data[64 : 64 + peer.batch]
                assert torch.equal(secure(x), secure.simulate(x))
                seconds, run = min(timings(partial(secure, x), 5)), secure.last_run
                assert run is not None
                table.row(
                    {
                        "backend": backend,
                        "model": name,
                        "batch": peer.batch,
                        "launch": case.launch,
                        "ms": round(seconds * 1e3),
                        "MB": round(megabytes(run), 1),
                        "rounds": run.online.rounds,
                        "MB a server": largest_party(),
                        "peer": peer.name,
                        "its ms, scaled": round(peer.seconds * scale * 1e3),
                        "its MB": peer.megabytes,
                        "speed-up": f"{peer.seconds * scale / seconds:.1f}x",
                    }
                )


if __name__ == "__main__":
    main(sys.argv[1:])
