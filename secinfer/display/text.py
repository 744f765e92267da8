"""Blocks for a terminal. Every string goes through `Text`, which rich does not read as markup."""

import itertools
from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from secinfer.display.blocks import Block, Column, Facts, Grid, Row
from secinfer.display.units import printable

_ALARM = "bold red"
_GAP = 2
_SHORTEST_NAMES = 16


def render(blocks: Sequence[Block], width: int) -> Iterator[RenderableType]:
    for position, block in enumerate(blocks):
        if position:
            yield Text()
        if block.title:
            yield Text(printable(block.title), style="bold")
        if isinstance(block, Facts):
            yield _facts(block)
            continue
        for part, columns in enumerate(_parts(block, width)):
            if part:
                yield Text()
            yield from _table(block, columns, width)
        yield from (Text(printable(note), style="dim") for note in block.notes)


def _facts(block: Facts) -> Table:
    table = Table.grid(padding=(0, _GAP))
    table.add_column(style="dim", overflow="fold")
    table.add_column(overflow="fold")
    for fact in block.facts:
        table.add_row(Text(printable(fact.label)), Text(printable(fact.text), _ALARM * fact.alarming))
    return table


def _parts(grid: Grid, width: int) -> list[list[Column]]:
    """The columns as one table if they fit, and else as several, each of which starts with the names."""
    names, *others = grid.filled_columns
    if _width(grid, [names, *others]) > width:
        others = [column for column in others if not column.optional]
    room = width - min(_width(grid, [names]), max(_SHORTEST_NAMES, width // 3)) - _GAP
    parts: list[list[Column]] = [[]]
    for heading, members in itertools.groupby(others, lambda column: column.group):
        group = list(members)
        for columns in [group] if heading and _width(grid, group) <= room else [[x] for x in group]:
            if parts[-1] and _width(grid, parts[-1] + columns) > room:
                parts.append([])
            parts[-1] += columns
    return [[names, *part] for part in parts]


def _table(grid: Grid, columns: Sequence[Column], width: int) -> Iterator[RenderableType]:
    widths = _widths(grid, columns)
    widths[0] = min(widths[0], max(_SHORTEST_NAMES, width - _width(grid, columns[1:]) - _GAP))
    if any(column.group for column in columns):  # rich's own headings cannot span columns
        spans = (_span(group, [widths[at] for at in members]) for group, members in _groups(columns))
        yield Text((" " * _GAP).join(spans), style="dim", no_wrap=True, overflow="crop")
    table = Table(box=box.SIMPLE, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    table.show_footer = any(column.text(grid.total or {}) for column in columns[1:])
    for column, room in zip(columns, widths, strict=True):
        table.add_column(
            Text("\n".join(_heading(column))),
            _cell(column, grid.total or {}),
            justify="right" if column.format else "left",
            overflow="fold",
            width=room,
        )
    for row in grid.rows:
        table.add_row(*(_cell(column, row) for column in columns))
    yield table


def _groups(columns: Sequence[Column]) -> Iterator[tuple[str, list[int]]]:
    for group, members in itertools.groupby(range(len(columns)), lambda at: columns[at].group):
        yield printable(group), list(members)


def _span(group: str, widths: Sequence[int]) -> str:
    length = _joined(widths)
    return f" {group} ".center(length, "─") if group and length > len(group) + 2 else group.rjust(length)


def _heading(column: Column) -> list[str]:
    return [printable(line) for line in column.title.split("\n")]


def _cell(column: Column, row: Row) -> Text:
    return Text(column.text(row), _ALARM * column.is_alarming(row))


def _widths(grid: Grid, columns: Sequence[Column]) -> list[int]:
    widths = [max(map(cell_len, [*_heading(x), *map(x.text, grid.lines)])) for x in columns]
    for group, members in _groups(columns):
        widths[members[0]] += max(0, cell_len(group) - _joined([widths[at] for at in members]))
    return widths


def _width(grid: Grid, columns: Sequence[Column]) -> int:
    return _joined(_widths(grid, columns))


def _joined(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)
