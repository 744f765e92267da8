"""What a page is made of. It is all plain text and numbers, and never markup."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from secinfer.display.units import printable

Row: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    """Shows `row[key]`, or nothing where that is None or absent."""

    key: str
    title: str  # a newline breaks it
    format: Callable[[Any], str] | None = None  # for figures, which align right; text has none
    group: str = ""  # a heading over neighbouring columns, which a narrow terminal keeps together
    bar: bool = False  # in HTML, a bar shows each value's share of the largest
    hint: str = ""  # the key of a tooltip
    alarm: Callable[[Any], bool] | None = None  # whether a value is to stand out
    optional: bool = False  # a narrow terminal leaves it out

    def text(self, row: Row) -> str:
        value = row.get(self.key)
        return "" if value is None else printable((self.format or str)(value))

    def is_alarming(self, row: Row) -> bool:
        return self.alarm is not None and row.get(self.key) is not None and self.alarm(row[self.key])


@dataclass(frozen=True)
class Grid:
    """Its first column names the rows. A column with nothing in it is not shown."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    total: Row | None = None
    notes: Sequence[str] = ()

    @property
    def lines(self) -> list[Row]:
        return [*self.rows, *([self.total] if self.total else [])]

    @property
    def filled_columns(self) -> list[Column]:
        first, *others = self.columns
        return [first, *(x for x in others if any(row.get(x.key) is not None for row in self.lines))]


@dataclass(frozen=True)
class Fact:
    label: str
    text: str
    alarming: bool = False


@dataclass(frozen=True)
class Facts:
    title: str
    facts: Sequence[Fact]


Block: TypeAlias = Grid | Facts
