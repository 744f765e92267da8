"""The table of lowerings, and what each tells the proof that samples stay apart."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

aten = torch.ops.aten

Arguments: TypeAlias = Mapping[str, Any]
"""A call's arguments by their names in the schema, with defaults filled in."""

Axes: TypeAlias = Callable[[Arguments], Iterable[int] | None]
"""The axes of its operands along which a call combines or reorders elements. None means all of them."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(enum.Enum):
    GENERAL = enum.auto()
    ELEMENTWISE = enum.auto()  # with broadcasting; a public tensor of equal entries arrives as one number
    LOGICAL = enum.auto()  # the same, and it gives 0 or 1
    RESHAPE = enum.auto()  # keeps the row-major order of the elements, and may merge or split axes
    SHAPE_ONLY = enum.auto()  # reads no element of its operand


@dataclass(frozen=True)
class Lowering:
    build: Callable[..., Any]  # takes a Builder, then the operation's own arguments
    acts_on: Axes | None  # None leaves it to the schema
    kind: Kind
    group: str  # the module that registered it


_LOWERINGS: dict[Any, Lowering] = {}


def lowers(
    *operations: Any, acts_on: Axes | None = None, kind: Kind = Kind.GENERAL
) -> Callable[[Function], Function]:
    """Register a function for aten operations: single overloads, or packets for all of theirs.

    Elementwise operations and those with `dim` arguments need no `acts_on`. Any other without it is taken
    to mix samples, which is slow but never wrong.
    """

    axes = no_axis if kind in (Kind.ELEMENTWISE, Kind.LOGICAL) else acts_on

    def register(build: Function) -> Function:
        group = getattr(build, "func", build).__module__.rpartition(".")[2]
        _LOWERINGS.update(dict.fromkeys(operations, Lowering(build, axes, kind, group)))
        return build

    return register


def elementwise(*operations: Any) -> Callable[[Function], Function]:
    """`lowers`, for operations that work element by element."""
    return lowers(*operations, kind=Kind.ELEMENTWISE)


def lowerings() -> Mapping[Any, Lowering]:
    return _LOWERINGS


def lowering_of(operation: Any) -> Lowering | None:
    return _LOWERINGS.get(operation) or _LOWERINGS.get(getattr(operation, "overloadpacket", None))


def no_axis(_: Arguments) -> Iterable[int]:
    """For operations that could mix samples only by changing the batch axis's length, which shows."""
    return ()


def last_axes(count: int) -> Axes:
    return lambda _: range(-count, 0)


def per_axis(option: int | Sequence[int], rank: int) -> list[int]:
    """An option such as `stride` for each axis. aten lets one number stand for all."""
    values = [option] if isinstance(option, int) else list(option)
    return values * rank if len(values) == 1 else values
