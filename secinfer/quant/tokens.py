"""Turns secret token ids into one-hot vectors, so that an embedding is a linear map."""

import torch

from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.proof import Interval

_LONGEST_TABLE = 6  # bits; beyond that, a one-hot vector is the outer product of two shorter ones


def one_hot(plan: Emitter, ids: Fixed, tokens: int) -> Fixed:
    """For each id, at least `tokens` entries. An id that is not below `tokens` sets the range bit."""
    return _one_hot(plan, _checked(plan, ids, tokens), tokens)


def _checked(plan: Emitter, ids: Fixed, tokens: int) -> Fixed:
    """The input's width alone would let a client that cheats name a row that does not exist."""
    half = 1 << max(1, (tokens - 1).bit_length())
    # Each offset puts one end of the ids' range on an end of the range that a rescale checks.
    for offset, needed in ((-half, ids.signed), (half - tokens, ids.public_bounds.high >= tokens)):
        if needed:
            shifted = plan.rescale(plan.add([ids], [1], offset, unit=1.0), 0, half.bit_length())
            ids = plan.add([shifted], [1], -offset, unit=1.0)
    return plan.add([ids], [1], unit=1.0, bounds=Interval(0, tokens - 1))


def _one_hot(plan: Emitter, ids: Fixed, tokens: int) -> Fixed:
    if ids.bits <= _LONGEST_TABLE:
        joined = plan.joined_lookup(ids, torch.eye(tokens, dtype=torch.int64).tolist(), 1.0)
        return plan.gather([joined], torch.arange(plan.size(joined)).view(tokens, -1).T.reshape(1, -1))
    shift = ids.bits // 2
    base, highs = 1 << shift, (tokens - 1 >> shift) + 1
    # A rescale may round up, and then the remainder is negative and borrows.
    quotient = plan.rescale(ids, shift)
    remainder = plan.add([ids, quotient], [1, -base], unit=1.0, bounds=Interval(-base, base - 1))
    kept = plan.not_negative(remainder)
    high = plan.add([quotient, kept], [1, 1], -1, unit=1.0, bounds=Interval(0, highs - 1))
    low = plan.add([remainder, kept], [1, -base], base, unit=1.0, bounds=Interval(0, base - 1))
    column, row = _one_hot(plan, high, highs), _one_hot(plan, low, base)
    outer = plan.matrix_product(column, row, plan.size(column) // plan.size(ids), 1, base)
    return plan.rescale(outer, 0)
