"""A public table at a secret index.

The index's low bits become a thermometer code: wire v says that they are at least v. Any function of them is
then free, as the XOR of the wires at which it changes, and a smooth one changes seldom. The high bits choose
among such functions, and need no gate where two are the same, as in a table's flat or linear tails.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import xor

import numpy as np
from numpy.typing import NDArray

from secinfer.circuits.wire import W

_MOST_LOW_BITS = 8  # the whole code is live at once


def lookup(index: Sequence[W], table: NDArray[np.bool_], settle: Callable[[W], object] = id) -> Iterator[W]:
    """table[row, index] for each row of [rows, 2^len(index)] bits.

    `settle` is given each wire that is about to be used many times, for wires that put off their work.
    """
    low = min(range(1, min(len(index), _MOST_LOW_BITS) + 1), key=lambda low: _and_gates(table, low))
    at_least = _thermometer(index[:low])
    for wire in *at_least, *index[low:]:
        settle(wire)
    zero = ~at_least[0]

    def choose(entries: NDArray[np.bool_], bits: int) -> W:
        if bits == low:
            changes = np.flatnonzero(np.diff(entries, prepend=False))
            return reduce(xor, (at_least[v] for v in changes), zero)
        first, second = np.split(entries, 2)
        if np.array_equal(first, second):
            return choose(first, bits - 1)
        if_clear = choose(first, bits - 1)
        return if_clear ^ (index[bits - 1] & (if_clear ^ choose(second, bits - 1)))

    return (choose(row, len(index)) for row in table)


def _thermometer(bits: Sequence[W]) -> list[W]:
    at_least = [~(bits[0] ^ bits[0])]
    for bit in bits:
        pairs = [(bit ^ wire ^ (both := bit & wire), both) for wire in at_least]  # OR, and AND
        at_least = [at_least[0], *(either for either, _ in pairs[1:]), *(both for _, both in pairs)]
    return at_least


def _and_gates(table: NDArray[np.bool_], low: int) -> int:
    """At most, with that many low bits."""
    gates = (1 << low) - low - 1
    for bits in range(low, table.shape[1].bit_length() - 1):
        halves = table.reshape(-1, 2, 1 << bits)
        differ = halves[:, 0] ^ halves[:, 1]
        gates += int((differ.any(1) & ~differ.all(1)).sum())
    return gates
