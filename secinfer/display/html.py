"""Blocks for a notebook. Text takes the page's colour and all else is translucent, so any theme suits."""

import itertools
import math
from collections.abc import Sequence
from html import escape

from secinfer.display.blocks import Block, Column, Facts, Grid, Row
from secinfer.display.units import printable

# The doubled class outranks the rules that Jupyter has for every table.
_STYLE = """
& { font: 13px/1.45 system-ui, sans-serif; }
& .si-title { font-size: 14px; overflow-wrap: anywhere; }
& .si-scroll { max-height: 36em; width: fit-content; max-width: 100%; overflow: auto; }
& table { border-collapse: separate; border-spacing: 0; border: 0; margin: 0; width: auto;
  table-layout: auto; color: inherit; font: inherit; font-variant-numeric: tabular-nums; }
& table tr, & table tbody tr:nth-child(n) { background: none; }
& .si-scroll table tbody tr:hover { background: #8882; }
& table th, & table td { border: 0; padding: 2px 8px; max-width: none; }
& table .si-name { font: 12px/1.55 ui-monospace, monospace; }
& .si-scroll table tbody td { border-bottom: 1px solid #8882; white-space: nowrap; }
& thead, & tfoot { position: sticky; background: #8882; backdrop-filter: blur(24px); font-weight: 600; }
& thead { top: 0; border: 0; }
& tfoot { bottom: 0; }
& table thead th { font-weight: 600; vertical-align: bottom; }
& table thead .si-group { font-weight: 400;
  background: linear-gradient(#8888 0 0) bottom / calc(100% - 16px) 1px no-repeat; }
& table .si-label { opacity: .72; padding: 1px 16px 1px 0; vertical-align: top; }
& table .si-fact { padding: 1px 0; max-width: 56em; overflow-wrap: anywhere; }
& .si-note { opacity: .72; max-width: 72em; margin-top: 4px; }
& table .si-alarm { color: color-mix(in srgb, #f03e3e 80%, currentColor); }
""".replace("&", ".secinfer.secinfer")
# Jupyter strips the style sheet from a notebook that someone else ran, so the layout stands in the tags.
_INLINE = {
    "si-title": "font-weight: bold; margin: 14px 0 6px",
    "si-figure": "text-align: right; white-space: nowrap",
    "si-group": "text-align: center; white-space: nowrap",
    "si-label": "text-align: left; white-space: nowrap",
    "si-fact": "text-align: left",
    "si-words": "text-align: left",
    "si-alarm": "font-weight: bold",
    "si-total": "font-weight: bold",
    "si-note": "font-size: 12px",
}
_BAR = "background: linear-gradient(#3b8bea50 0 0) right / {:.0%} 70% no-repeat"


def render(blocks: Sequence[Block]) -> str:
    parts = [f"<style>{_STYLE}</style>"]
    for block in blocks:
        if block.title:
            parts.append(_tag("div", _text(block.title), "si-title"))
        parts.append(_facts(block) if isinstance(block, Facts) else _grid(block))
    # MathJax would otherwise typeset whatever stands between two dollar signs.
    return _tag("div", "\n".join(parts), "secinfer tex2jax_ignore mathjax_ignore")


def _facts(block: Facts) -> str:
    rows = (
        _tag("td", _text(fact.label), "si-label")
        + _tag("td", _text(fact.text), "si-fact" + " si-alarm" * fact.alarming)
        for fact in block.facts
    )
    return _tag("table", "".join(_tag("tr", row) for row in rows))


def _grid(grid: Grid) -> str:
    columns = grid.filled_columns
    largest = {x.key: max((_length(x, row) for row in grid.rows), default=0) for x in columns if x.bar}

    def line(row: Row, scales: dict[str, float]) -> str:
        return _tag("tr", "".join(_cell(x, row, x is columns[0], scales.get(x.key)) for x in columns))

    table = _tag("thead", _head(columns)) + _tag("tbody", "\n".join(line(x, largest) for x in grid.rows))
    if grid.total:
        table += _tag("tfoot", line(grid.total, {}), "si-total")
    notes = "".join(_tag("div", _text(note), "si-note") for note in grid.notes)
    return _tag("div", _tag("table", table), "si-scroll") + notes


def _head(columns: Sequence[Column]) -> str:
    groups = "".join(
        _tag("th", _text(group), "si-group" if group else "", colspan=str(len(list(members))))
        for group, members in itertools.groupby(columns, lambda column: column.group)
    )
    titles = "".join(
        _tag("th", "<br>".join(map(_text, x.title.split("\n"))), "si-figure" if x.format else "si-words")
        for x in columns
    )
    return (_tag("tr", groups) if any(x.group for x in columns) else "") + _tag("tr", titles)


def _cell(column: Column, row: Row, is_name: bool, largest: float | None) -> str:
    kind = "si-figure" if column.format else "si-words" + " si-name" * is_name
    return _tag(
        "td",
        escape(column.text(row)),
        kind + " si-alarm" * column.is_alarming(row),
        title=printable(row.get(column.hint) or ""),
        style=_BAR.format(_length(column, row) / largest) if largest else "",
    )


def _length(column: Column, row: Row) -> float:
    value: float = row.get(column.key) or 0
    return value if math.isfinite(value) else 0


def _tag(name: str, inner: str, kind: str = "", **attributes: str) -> str:
    styles = [*(_INLINE.get(name, "") for name in kind.split()), attributes.pop("style", "")]
    given = {"class": kind.strip(), "style": "; ".join(filter(None, styles)), **attributes}
    written = "".join(f' {key}="{escape(value)}"' for key, value in given.items() if value)
    return f"<{name}{written}>{inner}</{name}>"


def _text(text: str) -> str:
    return escape(printable(text))
