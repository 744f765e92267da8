"""Comparing and choosing between numbers. Bits come lowest first."""

from collections.abc import Sequence

from secinfer.circuits.subtract import RippleSubtractor
from secinfer.circuits.wire import W, all_set


def less(a: Sequence[W], b: Sequence[W], *, signed: bool) -> W:
    """Whether a < b, in one AND a bit."""
    if signed:  # a sign bit has a negative weight, so it counts for the other side
        a, b = [*a[:-1], b[-1]], [*b[:-1], a[-1]]
    return RippleSubtractor(a, b).borrow(len(a))


def equal(a: Sequence[W], b: Sequence[W]) -> W:
    return all_set([~x ^ y for x, y in zip(a, b, strict=True)])


def select(choice: W, if_set: Sequence[W], if_clear: Sequence[W]) -> list[W]:
    return [y ^ (choice & (x ^ y)) for x, y in zip(if_set, if_clear, strict=True)]


def larger(a: Sequence[W], b: Sequence[W], *, signed: bool) -> list[W]:
    return select(less(a, b, signed=signed), b, a)
