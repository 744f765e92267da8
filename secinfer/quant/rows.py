"""Moves between the elements of a value and its rows. Equal layers share these indices."""

from functools import lru_cache

import torch
from torch import Tensor

from secinfer.quant.emitter import Emitter, Fixed


def row_sums(plan: Emitter, x: Fixed, length: int) -> Fixed:
    return plan.gather([x], by_place(plan.size(x), length))


def spread(plan: Emitter, x: Fixed, length: int) -> Fixed:
    """Each element, `length` times over."""
    return plan.gather([x], _repeats(plan.size(x), length))


@lru_cache(maxsize=8)
def by_place(size: int, length: int) -> Tensor:
    """[length, rows] positions."""
    return torch.arange(size, dtype=torch.int32).view(-1, length).T.contiguous()


@lru_cache(maxsize=8)
def _repeats(size: int, length: int) -> Tensor:
    return torch.arange(size, dtype=torch.int32).repeat_interleave(length)[None]
