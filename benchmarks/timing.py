"""Timing, and the yardstick that carries a peer's time from the machine it was measured on to this one."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from benchmarks.models import vgg16

T = TypeVar("T")

BASELINE_YARDSTICK = 0.0311
"""Seconds on the two Zen 5 cores that the peers were measured on."""


def timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def timings(work: Callable[[], object], repeats: int) -> list[float]:
    """Wall-clock seconds of each run, after one that warms up."""
    work()
    return [timed(work)[1] for _ in range(repeats)]


@torch.no_grad()
def yardstick() -> float:
    """Plain float32 torch on VGG-16 at batch 16: two threads, median of 21."""
    torch.set_num_threads(2)
    model, images = vgg16(), torch.randn(16, 3, 32, 32)
    return statistics.median(timings(lambda: model(images), 21))


def peer_scale() -> float:
    """What to multiply a peer's time by."""
    # Page faults can slow the yardstick by half, which would flatter us, so its process keeps freed memory.
    environment = {
        **os.environ,
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    }
    seconds = float(subprocess.check_output([sys.executable, "-m", __name__], env=environment))
    scale = seconds / BASELINE_YARDSTICK
    print(f"The yardstick takes {seconds * 1e3:.1f} ms, so the peers' times are scaled by {scale:.2f}.\n")
    return scale


if __name__ == "__main__":
    print(yardstick())
