"""Tabula's tables: accuracy and storage at each width (the paper's Figure 5), and one ReLU (Tables 6 and 7).

python -m benchmarks.tables [relu] [widths]
"""

import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.measures import relative_error, share_right
from benchmarks.parts import run_parts
from benchmarks.table import Table
from benchmarks.tabula import RELUS, phases
from secinfer import Garbled, Tabula
from secinfer.backends.base import Backend
from secinfer.backends.tabula.circuit import with_inner

IMAGES = 500
ROWS, FEATURES, MORE_LAYERS = 1024, 16, 4


def widths() -> None:
    model, calibration, table = models.trained_resnet(32), models.cifar10("train_2000")[0][:32], Table()
    images, labels = (x[:IMAGES] for x in models.cifar10("test"))
    with torch.no_grad():
        expected = model(images)
    print(f"Float gets {share_right(expected, labels):.1%} of {IMAGES:,} test images.\n")
    for bits in range(4, 13):
        row: dict[str, object] = {"bits": bits}
        for kind in ("sign", "value"):
            backend = Tabula(bits=bits, table=kind)
            secure = secinfer.compile(model, calibration, backend=backend)
            try:
                y, flagged = secure.simulate(images), []
            except secinfer.RangeError as error:
                y, flagged = error.output, error.samples
            right = y.argmax(1) == labels
            right[flagged] = False
            row[f"{kind}: accuracy"] = f"{right.double().mean():.1%}"
            row[f"{kind}: error"] = f"{relative_error(y, expected):.1%}"
            row[f"{kind}: B a ReLU"] = (
                f"{max(backend.prepared_bytes(secure.latest_plan()[1].plan).values()) / RELUS:,.0f}"
            )
        table.row(row)


def stack(backend: Backend, layers: int, x: Tensor) -> Tensor:
    """The costs of that many narrow dense layers, each with its ReLU."""
    hidden = [module for _ in range(layers) for module in (nn.Linear(FEATURES, FEATURES), nn.ReLU())]
    model = models.kaiming(nn.Sequential(*hidden, nn.Linear(FEATURES, 1)))
    with secinfer.compile(model, x, backend=backend, quant=secinfer.ScaleQuant(bits=7)) as secure:
        offline, online = phases(secure, x[:1], 5)
        opened = 0.0
        if isinstance(backend, Tabula):
            gadgets = with_inner(
                g for own in backend.circuit(secure.latest_plan()[1].plan).of_step for g in own
            )
            opened = sum(count * bits / 4 for g in gadgets for both in g.exchanges() for count, bits in both)
    costs = [
        opened,
        online.bytes,
        online.seconds * 1e6,
        offline.bytes,
        offline.seconds * 1e6,
        offline.stored_bytes,
    ]
    return torch.tensor(costs, dtype=torch.float64)


def relu() -> None:
    """What each further ReLU costs, with its rescale, its range check and its 16 products."""
    torch.manual_seed(0)
    x, table = torch.randn(4, ROWS, FEATURES), Table()
    for name, backend in (
        ("Tabula, 9-bit sign table", Tabula(bits=9)),
        ("Tabula, 8-bit value table", Tabula(bits=8, table="value")),
        ("garbled", Garbled()),
    ):
        each = (stack(backend, 1 + MORE_LAYERS, x) - stack(backend, 1, x)) / (MORE_LAYERS * ROWS * FEATURES)
        names = ("lookup B", "online B", "online µs", "offline B", "offline µs", "stored B")
        cells = (
            f"{value:z,.{places}f}" for value, places in zip(each.tolist(), (2, 1, 2, 0, 1, 0), strict=True)
        )
        table.row({"ReLU": name, **dict(zip(names, cells, strict=True))})


if __name__ == "__main__":
    run_parts(relu, widths)
