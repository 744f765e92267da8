"""What a circuit needs of a wire. One wire carries a bit of every element in a layer."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar


class Wire(Protocol):
    def __xor__(self, other: Self, /) -> Self: ...

    def __and__(self, other: Self, /) -> Self: ...

    def __invert__(self) -> Self: ...


W = TypeVar("W", bound=Wire)


def all_set(wires: Sequence[W]) -> W:
    """The AND of the wires, as a tree."""
    if len(wires) == 1:
        return wires[0]
    middle = len(wires) // 2
    return all_set(wires[:middle]) & all_set(wires[middle:])
