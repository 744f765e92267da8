"""The parts of a memory prediction that the backends share.

Sizes of tensors follow from the plan. What the allocator keeps beside them does not, so the factors here and
in the backends are fitted to the resident sizes that benchmarks/predictions.py measures.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from secinfer.ops.methods import choose_method
from secinfer.plan.program import Linear, Plan

MAPPED_BYTES = 32 << 20  # from this size up, glibc gives a freed block back to the system
START_BYTES = 2 << 20  # the parties' threads, links and scratch
_COPIED, _TRANSFORMED = 0.6, 2  # of a layer's weights stands beside them on the way to their layout


class WeightBytes(NamedTuple):
    """Of one party's weights."""

    plain: list[int]  # for each step, in its ring
    laid_out: int  # as the kernels keep them
    loading: float  # beside that, for a moment


def weight_bytes(plan: Plan, word_bytes: Sequence[int], bits: Sequence[int]) -> WeightBytes:
    """Each step's result is wanted modulo 2^bits."""
    plain, laid_out, loading = [], 0, 0.0
    for step, word, width in zip(plan.steps, word_bytes, bits, strict=True):
        plain.append(word * sum(map(math.prod, step.weight_shapes().values())))
        method = choose_method(step.geometry, word, width) if isinstance(step, Linear) else None
        size = method.weight_bytes if method else plain[-1]
        laid_out += size
        loading = max(loading, size * (_TRANSFORMED if method and method.patch else _COPIED))
    return WeightBytes(plain, laid_out, loading)


def live_bytes(plan: Plan, word_bytes: Sequence[int]) -> list[int]:
    """Of one party's values for one sample, as each step ends."""
    sizes, live, totals = [step.size * word for step, word in zip(plan.steps, word_bytes, strict=True)], 0, []
    for size, finished in zip(sizes, plan.last_uses(), strict=True):
        totals.append(live + size)
        live += size - sum(sizes[at] for at in finished)
    return totals
