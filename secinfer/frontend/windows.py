"""Which positions along one axis each output of a convolution or a pool reads."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sliding:
    """Windows of one length at a regular stride over `size` positions and their padding."""

    size: int
    kernel: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def count(self) -> int:
        room = self.before + self.size + self.after - self.dilation * (self.kernel - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        starts_in_padding = last * self.stride >= self.before + self.size
        return last if starts_in_padding else last + 1

    def taps(self) -> Tensor:
        """[kernel, count] positions, with -1 for those outside the input."""
        positions = self._positions()
        return positions.where((positions >= 0) & (positions < self.size), -1)

    def padded_lengths(self) -> Tensor:
        """How many of each window's taps meet the input or its padding. `ceil_mode` can overshoot both."""
        return (self._positions() < self.size + self.after).sum(0)

    def _positions(self) -> Tensor:
        starts = torch.arange(self.count) * self.stride - self.before
        return starts + torch.arange(self.kernel)[:, None] * self.dilation


def adaptive_taps(size: int, count: int) -> Tensor:
    """The taps of torch's adaptive pools, with -1 to fill up the shorter windows."""
    outputs = torch.arange(count)
    starts = outputs * size // count
    ends = ((outputs + 1) * size + count - 1) // count
    positions = starts + torch.arange(int((ends - starts).max()))[:, None]
    return positions.where(positions < ends, -1)
