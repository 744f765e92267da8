"""Trio and Quad on shaped networks: how busy the links are kept, and how well "auto" picks the adder.

python -m benchmarks.network [links] [adders]
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from unittest.mock import patch

import torch
from torch import Tensor

import secinfer
from benchmarks import models
from benchmarks.measures import megabytes
from benchmarks.parts import run_parts
from benchmarks.table import Table
from benchmarks.timing import timings
from secinfer import Network, Quad, Trio
from secinfer.net.memory import MemoryLinks
from secinfer.runtime import Session

LAN, WAN = Network(rtt_ms=1, mbit=100), Network(rtt_ms=40, mbit=400)


class Model:
    """VGG-16's plan, made once for all the settings."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        data = torch.randn(128, 3, 32, 32)
        traced, self.quantized = secinfer.compile(models.vgg16(), data[:64]).latest_plan()
        self.inputs = self.quantized.encoding.encode(traced.signature.flatten((data[64:],), {}))

    def run(self, session: Session, batch: int) -> secinfer.Run:
        inputs = [x[:batch] for x in self.inputs]
        return session.run(self.quantized.plan, self.quantized.weights, inputs)[1]

    def time(self, backend: Trio | Quad, network: Network, batch: int) -> tuple[float, secinfer.Run]:
        session = Session(backend.over(network).on(["cpu"]), "processes", network)
        run = self.run(session, batch)
        seconds = min(timings(partial(self.run, session, batch), 2))
        session.close()
        return seconds, run

    def carried(self, backend: Trio | Quad, network: Network, batch: int) -> list[int]:
        """The bytes on each link between servers, which do not depend on how they are launched."""
        counts, exchange = Counter[tuple[str, str]](), MemoryLinks.exchange

        def count(links: MemoryLinks, sends: Mapping[str, Tensor], *rest: object, **options: bool) -> object:
            for peer, message in sends.items():
                counts[links.name, peer] += message.nbytes
            return exchange(links, sends, *rest, **options)

        session = Session(backend.over(network).on(["cpu"]))
        with patch.object(MemoryLinks, "exchange", count):
            self.run(session, batch)
        session.close()
        return [counts[link] for link in itertools.permutations(backend.servers, 2)]


vgg = cache(Model)


def links() -> None:
    model, table = vgg(), Table()
    for kind, rotate in itertools.product((Trio, Quad), (None, False)):
        carried = model.carried(kind(rotate=rotate), LAN, 48)
        seconds, _ = model.time(kind(rotate=rotate), LAN, 48)
        mean = sum(carried) / len(carried)
        table.row(
            {
                "backend": kind.name,
                "roles": "rotate" if rotate is None else "fixed",
                "seconds": round(seconds, 2),
                "MB": round(sum(carried) / 1e6),
                "links busy": f"{LAN.seconds(mean) / seconds:.0%}",
                "busiest link to the mean": f"{max(carried) / mean:.2f}",
            }
        )


def adders() -> None:
    model, table = vgg(), Table()
    for batch, adder in itertools.product((1, 64), ("ripple", "prefix", "auto")):
        seconds, run = model.time(Trio(adder=adder), WAN, batch)
        table.row(
            {
                "batch": batch,
                "adder": adder,
                "seconds": round(seconds, 2),
                "MB": round(megabytes(run), 1),
                "rounds": run.online.rounds,
            }
        )


if __name__ == "__main__":
    run_parts(links, adders)
