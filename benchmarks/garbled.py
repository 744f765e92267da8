"""Garbling at default settings: prepared, beside Dash and ReDASH, and streamed, on the trained ResNets.

python -m benchmarks.garbled [A D F ResNet-32 ResNet-18]
"""

import statistics
import sys
import time
from typing import NamedTuple

import torch

import secinfer
from benchmarks import models
from benchmarks.dash_models import dash_model, input_shape
from benchmarks.measures import peak_bytes
from benchmarks.table import Table
from benchmarks.timing import peer_scale, timings


class Peer(NamedTuple):
    name: str
    garbling: float  # seconds
    online: float
    megabytes: float


PEERS = {
    "A": Peer("Dash", 0.205, 0.050, 5.4),
    "D": Peer("Dash", 1.74, 0.204, 56.5),
    "F": Peer("ReDASH", 84.5, 4.45, 3999),
}


class Prepared(NamedTuple):
    garbling: float  # median seconds
    online: float  # of the whole call, from floats to floats
    stored_bytes: int
    cost: secinfer.Cost


def measure_prepared(name: str, device: str = "cpu", backend: secinfer.Garbled | None = None) -> Prepared:
    torch.manual_seed(0)
    model = models.kaiming(dash_model(name))
    calibration, x = torch.randn(65, *input_shape(name)).split(64)
    garbling, online = [], []
    with secinfer.compile(model, calibration, backend=backend or "garbled", device=device) as secure:
        for _ in range(8 if name == "F" else 52):
            offline = secure.prepare(1)
            began = time.perf_counter()
            y = secure(x)
            online.append(time.perf_counter() - began)
            garbling.append(offline.seconds)
        assert torch.equal(y, secure.simulate(x))
    assert secure.last_run is not None
    medians = statistics.median(garbling[1:]), statistics.median(online[1:])
    return Prepared(*medians, offline.stored_bytes, secure.last_run.online)


def prepared_row(name: str, scale: float, backend: secinfer.Garbled | None = None) -> dict[str, object]:
    peer, ours = PEERS[name], measure_prepared(name, backend=backend)

    def against(seconds: float, theirs: float) -> str:
        return f"{theirs * scale / seconds:.0f}x ({theirs / seconds:.0f}x unscaled)"

    return {
        "model": name,
        "garbling ms": f"{ours.garbling * 1e3:.1f}",
        "online ms": f"{ours.online * 1e3:.1f}",
        "tables MB": f"{ours.stored_bytes / 1e6:.1f}",
        "online kB": f"{ours.cost.bytes / 1e3:.0f}",
        "messages": ours.cost.rounds,
        "peer": peer.name,
        "garbling speed-up": against(ours.garbling, peer.garbling),
        "online speed-up": against(ours.online, peer.online),
        "of its tables": f"{ours.stored_bytes / 1e6 / peer.megabytes:.0%}",
    }


def streamed_row(name: str) -> dict[str, object]:
    if name == "ResNet-18":
        model, data = models.trained_resnet18(), models.photos(every=15)
    else:
        model, data = models.trained_resnet(32), models.cifar10("train_2000")[0]
    x, outputs = data[64:65], []
    with secinfer.compile(model, data[:64], backend="garbled") as secure:
        seconds = min(timings(lambda: outputs.append(secure(x)), 2))
        assert all(torch.equal(y, secure.simulate(x)) for y in outputs)
        assert secure.last_run is not None
    return {
        "model": name,
        "seconds": f"{seconds:.2f}",
        "tables GB": f"{secure.last_run.offline.bytes / 1e9:.1f}",
        "online MB": f"{secure.last_run.online.bytes / 1e6:.2f}",
        "peak GB of the process": f"{peak_bytes() / 1e9:.1f}",
    }


def main(names: list[str]) -> None:
    scale, prepared, streamed = peer_scale(), Table(), Table()
    for name in names:
        if name in PEERS:
            prepared.row(prepared_row(name, scale))
    print()
    for name in names:
        if name not in PEERS:
            streamed.row(streamed_row(name))


if __name__ == "__main__":
    main(sys.argv[1:] or [*PEERS, "ResNet-32", "ResNet-18"])
