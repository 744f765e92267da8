"""Results that show themselves."""

import io
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult

from secinfer.display import html, text
from secinfer.display.blocks import Block, Grid

_WIDTH_OF_A_PIPE = 120


class Page(ABC):
    """Prints as text, in colour through `rich.print`, and shows as HTML in Jupyter.

    A dataclass that derives from it needs `repr=False`.
    """

    @abstractmethod
    def blocks(self) -> Sequence[Block]: ...

    def text(self, width: int | None = None) -> str:
        """Plain text of that many columns; by default, the terminal's."""
        width, written = width or shutil.get_terminal_size((_WIDTH_OF_A_PIPE, 0)).columns, io.StringIO()
        Console(file=written, width=width, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in written.getvalue().splitlines())

    def html(self) -> str:
        """A fragment that carries its own style, and needs no script."""
        return html.render(self.blocks())

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return text.render(self.blocks(), options.max_width)


class Table(Page):
    """A page of one grid. Its rows are dicts, which may hold more than the columns show."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def blocks(self) -> Sequence[Block]:
        return [self.grid]

    def records(self) -> list[dict[str, Any]]:
        """The rows as plain values, for `pandas.DataFrame` or JSON. The total is not among them."""
        return [dict(row) for row in self.grid.rows]

    def __len__(self) -> int:
        return len(self.grid.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.records())

    def __getitem__(self, row: int | str) -> dict[str, Any]:
        """The row at that position, or the first with that name."""
        if not isinstance(row, str):
            return dict(self.grid.rows[row])
        for found in self.grid.rows:
            if found[self.grid.columns[0].key] == row:
                return dict(found)
        raise KeyError(f"No row is named {row!r}.")
