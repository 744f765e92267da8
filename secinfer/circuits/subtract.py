"""Circuits for a - b. Bits come lowest first, and gates are made only when a borrow is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from secinfer.circuits.wire import W


class Subtractor(ABC, Generic[W]):
    def __init__(self, a: Sequence[W], b: Sequence[W]) -> None:
        self.a, self.b = a, b
        self._borrows: dict[tuple[int, int], W] = {}

    @abstractmethod
    def _make_borrow(self, low: int, high: int) -> W: ...

    def borrow(self, high: int, low: int = 0) -> W:
        """Whether the bits from `low` up to `high` borrow from bit `high`."""
        if (low, high) not in self._borrows:
            self._borrows[low, high] = (
                self._generate(low) if high == low + 1 else self._make_borrow(low, high)
            )
        return self._borrows[low, high]

    def difference(self, position: int) -> W:
        """One bit of a - b."""
        bit = self.a[position] ^ self.b[position]
        return bit ^ self.borrow(position) if position else bit

    def overflow(self, position: int) -> list[W]:
        """Wires that are all zero exactly when a - b has no bit set from `position` up.

        If bit i of the difference is zero, the borrow out of it is ~a_i & b_i whatever came in. So each
        bit above the first is checked against its neighbour alone, and no carry chain reaches them.
        """
        above = range(position + 1, len(self.a))
        return [self.difference(position)] + [self.a[i] ^ self.b[i] ^ self._generate(i - 1) for i in above]

    def _generate(self, position: int) -> W:
        return ~self.a[position] & self.b[position]

    def _propagate(self, position: int) -> W:
        return ~self.a[position] ^ self.b[position]


class RippleSubtractor(Subtractor[W]):
    """One AND a bit, one after another: the fewest gates."""

    def _make_borrow(self, low: int, high: int) -> W:
        # The majority of ~a, b and the borrow in.
        b = self.b[high - 1]
        return (self._propagate(high - 1) & (self.borrow(high - 1, low) ^ b)) ^ b


class PrefixSubtractor(Subtractor[W]):
    """Sklansky's tree: about twice the gates, in logarithmic depth."""

    def __init__(self, a: Sequence[W], b: Sequence[W]) -> None:
        super().__init__(a, b)
        self._propagates: dict[tuple[int, int], W] = {}

    def _make_borrow(self, low: int, high: int) -> W:
        middle = _middle(low, high)
        return self.borrow(high, middle) ^ (self._passes_on(middle, high) & self.borrow(middle, low))

    def _passes_on(self, low: int, high: int) -> W:
        if high == low + 1:
            return self._propagate(low)
        if (low, high) not in self._propagates:
            middle = _middle(low, high)
            self._propagates[low, high] = self._passes_on(middle, high) & self._passes_on(low, middle)
        return self._propagates[low, high]


def _middle(low: int, high: int) -> int:
    """Splitting at powers of two lets different borrows share their blocks."""
    return low + (1 << (high - low - 1).bit_length() - 1)
