"""The error that `tolerance` bounds, added up over pieces of data that are not kept."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.quant.calibration import usable_spread


@dataclass
class Error:
    """The L2 error, relative to the expected values' spread about their mean. NaN anywhere makes it NaN."""

    _count: int = 0
    _mean: float = 0.0
    _deviations: float = 0.0  # squared and summed, as are the differences
    _differences: float = 0.0
    _dtype: torch.dtype = torch.float32

    def add(self, expected: Tensor, actual: Tensor, unit: float = 1.0) -> None:
        """`actual` counts in that unit."""
        if not (count := expected.numel()):
            return
        self._dtype = expected.dtype
        expected = expected.flatten().to(torch.promote_types(expected.dtype, torch.float32))
        mean = float(expected.mean())
        scratch = expected - mean
        # Chan, Golub and LeVeque's pairwise update, which a large mean does not spoil.
        share, gap = count / (self._count + count), mean - self._mean
        self._deviations += float(scratch.dot(scratch)) + gap * gap * self._count * share
        self._count, self._mean = self._count + count, self._mean + gap * share
        torch.sub(expected, scratch.copy_(actual.flatten()), alpha=unit, out=scratch)
        self._differences += float(scratch.dot(scratch))

    @property
    def spread(self) -> float:
        size = math.sqrt(self._deviations + self._count * self._mean * self._mean)
        return usable_spread(math.sqrt(self._deviations), size, self._dtype)

    @property
    def deviation(self) -> float:
        """One value's share of the spread."""
        return self.spread / math.sqrt(self._count or 1)

    @property
    def value(self) -> float | None:
        return math.sqrt(self._differences) / self.spread if self._count else None


def rank(error: float) -> float:
    """For finding the worst error, which NaN is."""
    return math.inf if math.isnan(error) else error
