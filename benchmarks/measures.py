"""Figures that several benchmarks print."""

import resource

import torch
from torch import Tensor

from secinfer import Run
from secinfer.quant.calibration import spread


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """As `tolerance` measures it."""
    distance = torch.dist(actual.double(), expected.double())
    return float(distance / spread(expected.double())) if distance else 0.0


def share_right(scores: Tensor, classes: Tensor) -> float:
    return float((scores.argmax(1) == classes).double().mean())


def megabytes(run: Run | None) -> float:
    """Of both phases."""
    assert run is not None
    return (run.offline.bytes + run.online.bytes) / 1e6


def peak_bytes() -> int:
    """Of this process's resident memory, which Linux gives in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
