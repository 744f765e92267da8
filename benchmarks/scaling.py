"""How time and memory grow with the batch, on the trained ResNet-32.

python -m benchmarks.scaling
"""

from functools import partial

import secinfer
from benchmarks import models
from benchmarks.measures import peak_bytes
from benchmarks.table import Table
from benchmarks.timing import timings


def main() -> None:
    images = models.cifar10("train_2000")[0]
    table = Table()
    with secinfer.compile(models.trained_resnet(32), images[:256]) as secure:
        last = None
        for batch in (2, 20, 200, 2000):
            seconds = min(timings(partial(secure, images[:batch]), 5 if batch < 2000 else 1))
            peak = peak_bytes() / 1e6
            ratio = f"{seconds / last:.1f}x" if last else ""
            table.row(
                {"batch": batch, "s": f"{seconds:.3f}", "against the last": ratio, "peak MB": round(peak)}
            )
            last = seconds


if __name__ == "__main__":
    main()
