"""Served models: on separate hosts, under load, beside `launch="processes"`, and on several workers.

python -m benchmarks.deployment [hosts | owners | load | speed | torchrun | scaling ...]

`hosts`, `owners` and `scaling` put each party in a network namespace of its own, and so need root.
"""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.hosts import Deployment
from benchmarks.measures import megabytes
from benchmarks.table import Table
from benchmarks.timing import timings
from secinfer.backends import BACKENDS
from secinfer.net.door import Address
from secinfer.runtime.cluster.config import Ownership
from secinfer.runtime.cluster.keygen import make_cluster
from secinfer.runtime.saved.folder import SavedModel

CLIENTS, REQUESTS = 8, 2000
MBIT, SCALING_BATCH = 100, 12


def resnet20(backend: str, folder: Path) -> tuple[secinfer.SecureModule, Tensor]:
    """The module, which is also saved in the folder, and images to run."""
    images = models.cifar10("train_2000")[0]
    secure = secinfer.compile(models.trained_resnet(20), images[:64], backend=backend)
    secure.save(folder)
    return secure, images[64:128]


def as_client(site: Deployment, work: Callable[[secinfer.SecureModule], Any]) -> Any:
    """What that work gives, on the client's host."""
    ours, theirs = Pipe()
    site.fork(
        "client", lambda: theirs.send(work(secinfer.connect(site.cluster, model=site.folder / "client")))
    )
    theirs.close()
    return ours.recv()


@contextmanager
def on_loopback(folder: Path, workers: int = 1) -> Iterator[tuple[Path, list[subprocess.Popen[bytes]]]]:
    """Servers of the model in that folder, started as their operators would."""
    backend = SavedModel(folder).public.backend
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1] % 10000 + 20000  # below those that the system hands out
    addresses = {name: Address("127.0.0.1", port + at * workers) for at, name in enumerate(backend.servers)}
    cluster = make_cluster(folder, backend.name, addresses, workers=workers, model=folder)
    with ExitStack() as stack:
        servers, log = [], stack.enter_context((folder / "log").open("w"))
        for name in backend.servers:
            words = [*launcher(workers), "serve", cluster, "--as", name]
            servers.append(stack.enter_context(subprocess.Popen(words, stderr=log)))
            stack.callback(servers[-1].terminate)
        yield cluster, servers


def launcher(workers: int) -> list[Any]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        torchrun = (
            f"-m torch.distributed.run --master-port {free.getsockname()[1]} --nproc-per-node {workers}"
        )
    return [sys.executable, *(torchrun.split() if workers > 1 else ()), "-m", "secinfer"]


def hosts(folder: Path) -> None:
    torch.set_num_threads(1)
    table = Table()
    for backend in BACKENDS:
        local, images = resnet20(backend, folder / backend)
        with local:
            expected, cost = local(x := images[:1]), local.last_run
        with Deployment(folder / f"{backend}-site", folder / backend) as site:
            for name in site.servers:
                site.serve(name)
            y, run = as_client(site, lambda secure, x=x: (secure(x).numpy(), secure.last_run))
        table.row(
            {
                "backend": backend,
                "namespaces": len(site.addresses),
                "largest difference from the local run": f"{np.abs(y - expected.numpy()).max():.2g}",
                "same class": y.argmax() == expected.argmax().item(),
                "MB": f"{megabytes(run):.1f}",
                "MB locally": f"{megabytes(cost):.1f}",
            }
        )


def owners(folder: Path) -> None:
    torch.set_num_threads(1)
    local, images = resnet20("garbled", folder / "model")
    with local:
        expected = local(x := images[:1]).numpy()
    roles = {
        "alice": Ownership(inputs=["x[:, :2]"]),
        "bob": Ownership(inputs=["x[:, 2:]"], trusts_garbler=True),
        "carol": Ownership(result=True),
    }
    parts, table, (ours, theirs) = {"alice": [x[:, :2]], "bob": [x[:, 2:]], "carol": []}, Table(), Pipe()

    def take_part(name: str) -> None:
        secure = secinfer.connect(site.cluster, name)
        if (y := secure(*parts[name], job="image")) is not None:
            theirs.send((y.numpy(), secure.last_run))

    def prepare() -> None:
        with secinfer.connect(site.cluster, "garbler", model=site.folder / "garbler") as garbler:
            garbler.prepare(1)

    with Deployment(folder / "site", folder / "model", owners=roles) as site:
        for name in site.servers:
            site.serve(name)
        for prepared in False, True:
            if prepared:
                site.fork("garbler-0", prepare).join()
            for process in [site.fork(name, partial(take_part, name)) for name in roles]:
                process.join()
            if not ours.poll():
                raise RuntimeError("The job failed.")
            y, run = ours.recv()
            table.row(
                {
                    "circuit": "prepared" if prepared else "garbled in the job",
                    "namespaces": len(site.addresses),
                    "largest difference from the local run": f"{np.abs(y - expected).max():.2g}",
                    "MB": f"{megabytes(run):.1f}",
                }
            )


def load(folder: Path) -> None:
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(1152, 64), nn.ReLU(), nn.Linear(64, 10)
    images = torch.randn(64, 1, 28, 28)
    local = secinfer.compile(nn.Sequential(*layers).eval(), images)
    local.save(folder)
    expected, table, steps = local.simulate(images), Table(), 5

    def work(secure: secinfer.SecureModule, first: int) -> int:
        places = [(first + at) % len(images) for at in range(REQUESTS // CLIENTS // steps)]
        return sum(torch.equal(secure(images[at : at + 1])[0], expected[at]) for at in places)

    with on_loopback(folder) as (cluster, servers), ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        clients, right = [stack.enter_context(secinfer.connect(cluster, wait=120)) for _ in range(CLIENTS)], 0
        for step in range(1, steps + 1):
            right += sum(pool.map(work, clients, range(0, 64, 64 // CLIENTS)))
            sizes = [psutil.Process(server.pid).memory_info().rss for server in servers]
            table.row(
                {
                    "requests": step * REQUESTS // steps,
                    "right": right,
                    "MB, largest server": f"{max(sizes) / 1e6:.1f}",
                    "MB, the clients": f"{psutil.Process().memory_info().rss / 1e6:.1f}",
                }
            )


def speed(folder: Path) -> None:
    _, images = resnet20("trio", folder)
    table = Table()
    with (
        on_loopback(folder) as (cluster, _),
        secinfer.load(folder, launch="processes") as local,
        secinfer.connect(cluster, wait=120) as served,
    ):
        for batch, calls in (1, 20), (32, 2):
            seconds = np.zeros(2)
            for _ in range(5):  # in turns, so that both meet the same disturbances
                seconds += [
                    sum(timings(partial(secure, images[:batch]), calls)) for secure in (local, served)
                ]
            rates = 5 * calls * batch / seconds
            table.row(
                {
                    "batch": batch,
                    "images/s, processes": f"{rates[0]:.1f}",
                    "images/s, served": f"{rates[1]:.1f}",
                    "ratio": f"{rates[1] / rates[0]:.2f}",
                }
            )


def torchrun(folder: Path) -> None:
    local, images = resnet20("trio", folder)
    np.save(folder / "x.npy", (x := images[:7]).numpy())
    with on_loopback(folder, workers=2) as (cluster, _):
        words = ["infer", cluster, folder / "x.npy", "--out", folder / "y.npy", "--wait", "120"]
        subprocess.run([*launcher(2), *words], check=True, capture_output=True)
    same = np.array_equal(np.load(folder / "y.npy"), local.simulate(x))
    Table().row({"workers a party": 2, "images": len(x), "the simulator's bits, in order": same})


def scaling(folder: Path) -> None:
    torch.set_num_threads(1)
    local, images = resnet20("trio", folder / "model")
    with local:
        local(images[:SCALING_BATCH])  # so that every forked worker finds its circuits compiled
    table = Table()
    for workers in 1, 2:
        with Deployment(folder / str(workers), folder / "model", workers, MBIT) as site:
            for name in site.servers:
                for worker in range(workers):
                    site.serve(name, worker)
            x = images[: SCALING_BATCH * workers]
            (seconds,) = as_client(site, lambda secure, x=x: timings(partial(secure, x), 1))
            busiest = max(site.bytes_sent(f"{name}-0") for name in site.servers) * workers / (2 * len(x))
        table.row(
            {
                "hosts a server": workers,
                "MB an image, busiest host": f"{busiest / 1e6:.2f}",
                "images/s, by the model": f"{workers * MBIT * 1e6 / 8 / busiest:.1f}",
                "images/s, measured": f"{len(x) / seconds:.1f}",
            }
        )


PARTS = {part.__name__: part for part in (hosts, owners, load, speed, torchrun, scaling)}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[sys.argv[1]](Path(folder))
    else:  # each in a fresh process, since some must fork before torch has started its threads
        for name in sys.argv[1:] or PARTS:
            subprocess.run([sys.executable, "-m", "benchmarks.deployment", name], check=True)
            print()
