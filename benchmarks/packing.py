"""The homomorphic linear layers under each packing, and the operations that GALA's convolutions make.

python -m benchmarks.packing [layers] [together] [network]
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch

import secinfer
from benchmarks import models
from benchmarks.measures import relative_error
from benchmarks.parts import run_parts
from benchmarks.table import Table
from secinfer.backends.tabula.linear import PACKINGS, Layer, Packing, client_shares, server_shares
from secinfer.backends.tabula.linear.kernel_grouping import KernelGrouping
from secinfer.backends.tabula.linear.schedule import Schedule
from secinfer.net.memory import connect
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution

BITS, WEIGHT_BITS = 26, 7  # about those of the trained ResNet-32
SECONDS_EACH, MOST_REPEATS = 0.5, 25


def convolution(size: int, channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> Geometry:
    out, padding = size // stride, kernel // 2
    return Geometry(
        size, size, channels, out, out, out_channels, (kernel,) * 2, (stride,) * 2, (padding,) * 2
    )


LAYERS = {
    "16x16x2048, 512 1x1": convolution(16, 2048, 512, kernel=1),
    "32x32x3, 16 3x3": convolution(32, 3, 16),
    "32x32x16, 16 3x3": convolution(32, 16, 16),
    "32x32x16, 32 3x3, stride 2": convolution(32, 16, 32, stride=2),
    "16x16x32, 32 3x3": convolution(16, 32, 32),
    "16x16x32, 64 3x3, stride 2": convolution(16, 32, 64, stride=2),
    "8x8x64, 64 3x3": convolution(8, 64, 64),
    "64 by 10 matrix": Geometry.dense(1, 64, 10),
    "2048 by 1000 matrix": Geometry.dense(1, 2048, 1000),
}


class Run(NamedTuple):
    seconds: float
    size: int
    rounds: int
    made: Counter[str]


def layer_of(g: Geometry) -> Layer:
    return Layer(g, BITS, (g.multiply_adds // g.out_size << WEIGHT_BITS - 1).bit_length())


def run(layers: list[Layer], packing: Packing, samples: int = 1) -> Run:
    """Both parties, keys included. The shares are checked."""
    half = 1 << WEIGHT_BITS - 1
    weights = [torch.randint(1 - half, half, layer.geometry.weight_shape) for layer in layers]
    masks = [torch.randint(1 << BITS, (samples, layer.geometry.in_size)) for layer in layers]
    links, made, began = connect(["client", "server"]), Counter(), time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        serve = partial(server_shares, links["server"], "client", layers, weights, samples, packing)
        server = pool.submit(serve, made=made)
        client = client_shares(links["client"], "server", layers, masks, packing)
    seconds = time.perf_counter() - began
    for layer, weight, mask, ours, theirs in zip(
        layers, weights, masks, client, server.result(), strict=True
    ):
        assert not layer.reduce(ours + theirs - Convolution(layer.geometry, weight, None)(mask)).any()
    meters = [end.meter for end in links.values()]
    return Run(seconds, sum(x.bytes_sent[True] for x in meters), max(x.depth[True] for x in meters), made)


def fastest(layer: Layer) -> dict[Packing, Run]:
    """The packings take turns, so that a slow moment falls on all of them."""
    seconds = {packing: Schedule.of([layer], 1, packing).seconds() for packing in PACKINGS}
    runs = {packing: [] for packing in PACKINGS}
    for turn in range(MOST_REPEATS):
        for packing in reversed(PACKINGS) if turn % 2 else PACKINGS:
            close = seconds[packing] < 2 * seconds["auto"]
            if turn * seconds[packing] < SECONDS_EACH or (close and turn < 2):
                runs[packing].append(run([layer], packing))
    return {packing: min(runs[packing], key=lambda one: one.seconds) for packing in PACKINGS}


def table_three(layer: Layer, made: Counter[str]) -> dict[str, object]:
    """What was made under each plain prime, and what the paper's Table III gives."""
    g, (layout,) = layer.geometry, Schedule.of([layer], 1, "gala", None).layouts
    if not isinstance(layout, KernelGrouping) or g.stride != (1, 1) or g.channels % layout.depth:
        return {}
    ci, co, cn, taps, primes = (
        g.channels,
        g.out_channels,
        layout.depth,
        g.kernel[0] * g.kernel[1],
        len(layout.moduli),
    )
    paper = {
        "output rotations": co * (cn - 1) // cn,
        "input rotations": ci * (taps - 1) // cn,
        "products": ci * co * taps // cn,
        "additions": co * (ci * taps - 1) // cn,
    }
    return {"cn": cn, "primes": primes} | {name: f"{made[name] / primes:g} ({paper[name]})" for name in paper}


def layers() -> None:
    times, counts = Table(), {}
    for name, geometry in LAYERS.items():
        layer = layer_of(geometry)
        runs = fastest(layer)
        cells = {
            f"{p}, ms / MB": f"{one.seconds * 1e3:,.0f} / {one.size / 1e6:.1f}" for p, one in runs.items()
        }
        better = min(runs["gala"].seconds, runs["coefficient"].seconds)
        times.row({"layer": name, **cells, "auto against the better": f"{runs['auto'].seconds / better:.2f}"})
        counts[name] = table_three(layer, runs["gala"].made)
    print()
    operations = Table()
    for name, cells in counts.items():
        if cells:
            operations.row({"layer": name, **cells})


def together() -> None:
    """All of ResNet-32's linear layers in one exchange."""
    shapes, table = list(LAYERS.values())[1:8], Table()
    layers = [
        layer_of(g) for g, count in zip(shapes, (1, 10, 1, 9, 1, 9, 1), strict=True) for _ in range(count)
    ]
    for samples, repeats in ((1, 4), (8, 2)):
        best = min((run(layers, "auto", samples) for _ in range(repeats)), key=lambda one: one.seconds)
        cells = {
            "s a sample": f"{best.seconds / samples:.2f}",
            "MB a sample": f"{best.size / samples / 1e6:.1f}",
        }
        table.row({"samples": samples, **cells, "rounds": best.rounds})


def network() -> None:
    """The trained ResNet-20 on one test image, from end to end."""
    model, image, table = models.trained_resnet(20), models.cifar10("test")[0][:1], Table()
    calibration = models.cifar10("train_2000")[0][:64]
    for packing in ("coefficient", "gala"):
        with secinfer.compile(model, calibration, backend=secinfer.Tabula(packing=packing)) as secure:
            cost = secure.prepare(1)
            result, expected = secure(image), model(image).detach()
        table.row(
            {
                "ResNet-20": packing,
                "offline s": f"{cost.seconds:.2f}",
                "offline MB": round(cost.bytes / 1e6),
                "error against float": f"{relative_error(result, expected):.1%}",
                "same class": "yes" if result.argmax() == expected.argmax() else "no",
            }
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    run_parts(layers, together, network)
