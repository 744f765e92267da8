"""Rounds weights to whole numbers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.quant.emitter import storage_for
from secinfer.quant.proof import Interval, linear_bounds, norm_bits

_PIECE_ELEMENTS = 1 << 17  # in float64, which stays in cache for all that is asked of it


@dataclass(frozen=True)
class RoundedMap:
    """A linear map's weight, and what the range proof knows of it."""

    weight: Tensor
    norm_bits: int
    bounds: Interval  # of its results


def rounded(values: Tensor, unit: float) -> Tensor:
    """How many units each value is, in float64."""
    return values.to(torch.float64, copy=True, memory_format=torch.contiguous_format).div_(unit).round_()


def rounded_map(weight: Tensor, unit: float, bits: int, bias: Tensor | None, source: Interval) -> RoundedMap:
    """The weight fits `bits` signed bits once it is rounded. The bias is rounded already."""
    whole, norm, ends = torch.empty(weight.shape, dtype=storage_for(bits)), 1, [0]
    step = max(1, _PIECE_ELEMENTS // weight[0].numel())
    for start in range(0, len(weight), step):
        outputs = slice(start, start + step)
        whole[outputs] = rows = rounded(weight[outputs], unit)
        norm = max(norm, norm_bits(rows))
        ends += linear_bounds(rows, None if bias is None else bias[outputs], source)
    return RoundedMap(whole, norm, Interval.around(ends))


def transposed(table: Tensor, columns: int) -> Tensor:
    """With zeros up to that many columns. In one step, each element of a large table would miss the cache."""
    result, step = table.new_zeros(table.shape[1], columns), max(1, _PIECE_ELEMENTS // table.shape[1])
    for rows, place in zip(table.split(step), result[:, : len(table)].split(step, 1), strict=True):
        place.copy_(rows.T)
    return result
