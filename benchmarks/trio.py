"""Trio's speed at default settings, offline and online together, beside HPMPC's and SPU's.

python -m benchmarks.trio [MODEL ...]
"""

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
from benchmarks.timing import BASELINE_YARDSTICK, timings, yardstick


class Peer(NamedTuple):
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


HPMPC, SPU = "HPMPC Trio", "SPU ABY3"
CASES = {
    "VGG-16": Case(
        models.vgg16, noise, "processes", [Peer(HPMPC, 16, 1.174, 195), Peer(HPMPC, 1, 0.122, 12.2)]
    ),
    "ResNet-50": Case(
        models.resnet50, noise, "processes", [Peer(HPMPC, 16, 0.522, 187), Peer(HPMPC, 1, 0.141, 11.7)]
    ),
    "ResNet-32": Case(
        partial(models.trained_resnet, 32),
        lambda: models.cifar10("train_2000")[0],
        "threads",
        [Peer(SPU, 1, 2.68, 69)],
    ),
    "ResNet-18": Case(
        models.trained_resnet18, lambda: models.photos()[::15], "threads", [Peer(SPU, 1, 17.1, 802)]
    ),
}


def largest_party() -> str:
    """The peak resident memory of the spawned servers, where Linux reports it."""
    peaks = [
        int(line.split()[1])
        for child in psutil.Process().children()
        for line in Path(f"/proc/{child.pid}/status").read_text().splitlines()
        if line.startswith("VmHWM")
    ]
    return f"{max(peaks) * 1024 / 1e6:.0f}" if peaks else ""


def main(names: list[str]) -> None:
    scale = yardstick() / BASELINE_YARDSTICK
    print(
        f"Yardstick {scale * BASELINE_YARDSTICK * 1e3:.1f} ms, so the peers' times are scaled by {scale:.2f}.\n"
    )
    print(
        "| model | batch | launch | ms | MB | rounds | MB a party | peer | its ms, scaled | its MB | speed-up |"
    )
    print("| --- " * 11 + "|")
    for name in names:
        case = CASES[name]
        data = case.data()
        with secinfer.compile(case.model(), data[:64], launch=case.launch) as secure:
            for peer in case.peers:
                x = data[64 : 64 + peer.batch]
                assert torch.equal(secure(x), secure.simulate(x))
                seconds, run = min(timings(partial(secure, x), 5)), secure.last_run
                assert run is not None
                print(
                    f"| {name} | {peer.batch} | {case.launch} | {seconds * 1e3:.0f} "
                    f"| {(run.offline.bytes + run.online.bytes) / 1e6:.1f} | {run.online.rounds} | {largest_party()} "
                    f"| {peer.name} | {peer.seconds * scale * 1e3:.0f} | {peer.megabytes} "
                    f"| {peer.seconds * scale / seconds:.1f}x |"
                )


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
