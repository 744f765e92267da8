"""Where progress is drawn: a terminal, through rich, or a notebook's cell."""

import html
import importlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_BAR_COLUMNS = 30


class Line(NamedTuple):
    title: str
    share: float | None  # that is done, if known
    counter: str
    elapsed: timedelta

    @property
    def figures(self) -> str:
        percent = "" if self.share is None else f"{int(100 * self.share)}%"
        return "  ".join(filter(None, [percent, self.counter, str(self.elapsed)]))


class Screen(Protocol):
    def show(self, lines: Sequence[Line]) -> None: ...

    def clear(self) -> None: ...


def find_screen(stream: TextIO | None) -> Screen | None:
    """The one behind standard error, if somebody is watching that."""
    if type(stream).__module__.startswith("ipykernel."):
        return _Cell()
    return _Terminal() if stream and not stream.closed and stream.isatty() else None


class _Terminal:
    _live: Live | None = None

    def show(self, lines: Sequence[Line]) -> None:
        table = Table.grid(padding=(0, 2))
        for line in lines:
            bar = ProgressBar(1, line.share or 0, _BAR_COLUMNS, pulse=line.share is None)
            table.add_row(bar, Text(f"{line.title}  {line.figures}", no_wrap=True, overflow="ellipsis"))
        if not self._live:
            # Standard output may be a pipe, so it is left alone.
            console = Console(stderr=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(table, refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


class _Cell:
    """One output, updated in place. Rich would need ipywidgets for that, and a front end that has them."""

    _handle: Any = None
    _shown: dict[str, str] | None = None

    def show(self, lines: Sequence[Line]) -> None:
        text = "\n".join(f"{line.title}  {line.figures}" for line in lines)
        self._put({"text/plain": text, "text/html": "".join(map(_as_html, lines))})

    def clear(self) -> None:
        self._put({"text/plain": "", "text/html": ""})
        self._handle = None

    def _put(self, content: dict[str, str]) -> None:
        if not self._handle:
            display = importlib.import_module("IPython.display").display
            self._handle = display(content, raw=True, display_id=True)
        elif content != self._shown:
            self._handle.update(content, raw=True)
        self._shown = content


def _as_html(line: Line) -> str:
    value = "" if line.share is None else f' value="{line.share:.3f}"'
    return (
        f'<div style="white-space:pre"><progress{value} style="width:16em;vertical-align:middle"></progress>'
        f"  {html.escape(line.title)}  {line.figures}</div>"
    )
