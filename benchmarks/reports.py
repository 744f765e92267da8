"""A report's estimated times against real calls, the constants that fit them, and the report's own time."""

from functools import partial

import torch
from torch import Tensor

import secinfer
from benchmarks.floors.cases import CASES, SETTINGS
from benchmarks.models import cifar10, trained_resnet
from benchmarks.parts import run_parts
from benchmarks.table import Table
from benchmarks.timing import timed, timings
from secinfer.reports.times import LAN, UNIT_SECONDS, WAN, Machine
from secinfer.runtime import Session

NETWORKS = {"none": None, "LAN": LAN, "WAN": WAN}
ROWS = [  # a model and a setting of the floors benchmark, and each call's batch size and network
    ("tiny MLP", "trio", "1:none 1:LAN 1:WAN"),
    ("wide MLP", "trio", "64:none"),
    ("1x1", "trio", "2:none"),
    ("Model A", "quad", "1:none 64:none 64:LAN 64:WAN"),
    ("Model A", "garbled", "1:none 8:none 8:LAN 8:WAN"),
    ("Model A", "garbled, crt", "8:none"),
    ("Model A", "garbled, boolean", "1:none"),
    ("Model A", "tabula", "1:none 1:LAN 1:WAN"),
    ("ResNet-20", "trio", "1:none 16:none 1:LAN 16:LAN 1:WAN"),
    ("ResNet-20", "trio, 64 bits", "8:none"),
    ("ResNet-20", "quad", "1:none 8:none 8:LAN"),
    ("ResNet-20", "garbled", "1:none"),
    ("ResNet-20", "tabula", "1:none 1:LAN"),
]
CALIBRATION_SAMPLES = 16


def estimates() -> None:
    table, machine, observed = Table(), Machine.here(), []
    for name, setting, calls in ROWS:
        x = CASES[name].data()
        compiled = secinfer.compile(CASES[name].model(), x[:CALIBRATION_SAMPLES], **SETTINGS[setting])
        for batch, link in ((int(size), link) for size, link in (call.split(":") for call in calls.split())):
            network = NETWORKS[link]
            backend = compiled.backend.over(network) if network else compiled.backend
            with secinfer.SecureModule(compiled.plans, Session(backend, network=network), name) as secure:
                report = secure.report(batch=batch)
                measured = min(timings(partial(secure, x[:batch]), 1 if network else 3))
            parts = machine.estimate(report.cost, network or secinfer.Network(), online_only=False)
            load, estimated = machine.load(report.cost.offline.plus(report.cost.online)), parts.seconds
            observed.append([measured, parts.latency + parts.transfer, *load.values()])
            table.row(
                {
                    "model": name,
                    "setting": setting,
                    "batch": batch,
                    "network": link,
                    "estimated ms": f"{1e3 * estimated:,.0f}",
                    "measured ms": f"{1e3 * measured:,.0f}",
                    "ratio": f"{estimated / measured:.2f}",
                }
            )
    print(f"\nFor secinfer/reports/times.py, from {machine.cores} cores:\n")
    print(f"YARDSTICK_SECONDS = {machine.yardstick_seconds:.2e}\nUNIT_SECONDS = {{")
    for unit, seconds in fit(torch.tensor(observed, dtype=torch.float64)).items():
        print(f'    "{unit}": {seconds:.1e},')
    print("}")


def fit(observed: Tensor) -> dict[str, float]:
    """From each call's seconds, its seconds on the wire, and its load.

    It is least squares on the logarithms of the ratios. A unit that the calls say little about stays put.
    """
    measured, wire, loads = observed[:, 0], observed[:, 1], observed[:, 2:]
    before = torch.tensor(list(UNIT_SECONDS.values()), dtype=torch.float64)
    changes = torch.zeros_like(before, requires_grad=True)
    optimizer = torch.optim.Adam([changes], lr=0.02)
    for _ in range(500):
        ratios = (wire + loads @ (before * changes.exp())) / measured
        optimizer.zero_grad()
        (ratios.log().square().sum() + 0.02 * changes.square().sum()).backward()
        optimizer.step()
    return dict(zip(UNIT_SECONDS, (before * changes.exp()).tolist(), strict=True))


@torch.no_grad()
def cost() -> None:
    model, (images, labels) = trained_resnet(20), (x[:500] for x in cifar10("train_2000"))
    secure = secinfer.compile(model, images[:64])
    secure.report(images[:16])
    works = {
        "plain torch s": lambda: [model(part) for part in images.split(64)],
        "simulate s": lambda: secure.simulate(images),
        "report s": lambda: secure.report((images, labels)),
    }
    Table().row(
        {"model": "ResNet-20", "images": len(images), **{k: round(timed(x)[1], 1) for k, x in works.items()}}
    )


if __name__ == "__main__":
    run_parts(estimates, cost)
