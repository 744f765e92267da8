"""Figures with no background, in colours that show on both light and dark pages."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from secinfer.display.blocks import Row
from secinfer.display.units import format_bytes, format_count, format_seconds, format_share, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK, _BLUE, _AMBER, _RED = "#7d848d", "#3b8bea", "#d98a1f", "#e5484d"
_ROW_INCHES = 0.15
_MOST_NAMES = 250  # beyond these, only every so many layers are named, and the figure grows no taller
_LONGEST_NAME = 48
_SHORTEST_WITH_TWO_SCALES = 30


class _Panel(NamedTuple):
    title: str
    series: dict[str, str]  # each record's key, and its name in the legend
    format: Callable[[Any], str]

    def tick(self, value: float, position: float) -> str:
        return self.format(value) if value else "0"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _bytes(count: float) -> str:
    return format_bytes(count).replace(".0 ", " ")


_TRAFFIC = {"online_bytes": "online", "offline_bytes": "offline"}
_LAYER_PANELS = (
    _Panel("error", {"error": ""}, _percent),
    _Panel("range used", {"range_used": ""}, _percent),
    _Panel("bits", {"value_bits": "value", "weight_bits": "weight"}, "{:g}".format),
    _Panel("traffic", _TRAFFIC, _bytes),
    _Panel("online rounds", {"online_rounds": ""}, "{:,g}".format),
)
_BACKEND_PANELS = (
    _Panel("error", {"error": ""}, format_share),
    _Panel("traffic", _TRAFFIC, format_bytes),
    _Panel("online rounds", {"online_rounds": ""}, format_count),
    _Panel("whole call", {"lan_seconds": "LAN", "wan_seconds": "WAN"}, format_seconds),
    _Panel("after prepare", {"prepared_lan_seconds": "LAN", "prepared_wan_seconds": "WAN"}, format_seconds),
)


def plot_layers(rows: Sequence[Row]) -> "Figure":
    inches = _ROW_INCHES * min(len(rows), _MOST_NAMES) + 0.08 * min(len(rows), 15)
    figure, panels = _grid(rows, [row["layer"] for row in rows], _LAYER_PANELS, inches)
    for axes, panel in panels:
        _bars(axes, panel, rows)
        axes.locator_params(axis="x", nbins=3, integer="bits" in panel.title or "rounds" in panel.title)
        axes.xaxis.set_major_formatter(panel.tick)
        axes.tick_params(labeltop=len(rows) >= _SHORTEST_WITH_TWO_SCALES)
        axes.grid(axis="x", color=_INK, alpha=0.25, linewidth=0.6)
        if "range_used" in panel.series:
            axes.axvline(1, color=_RED, linewidth=1)
            axes.set_xlim(0, min(max(1.05, axes.get_xlim()[1]), 2))
    return figure


def plot_backends(rows: Sequence[Row]) -> "Figure":
    names = [row["backend"] + " (cannot run)" * bool(row["problem"]) for row in rows]
    figure, panels = _grid(rows, names, _BACKEND_PANELS, 0.45 * len(rows))
    for axes, panel in panels:
        for bars, key in zip(_bars(axes, panel, rows), panel.series, strict=True):
            texts = ["" if row[key] is None else panel.format(row[key]) for row in rows]
            axes.bar_label(bars, texts, padding=3, color=_INK, fontsize=8)
        axes.set(xticks=[], xlim=(0, 1.5 * axes.get_xlim()[1]))
    return figure


def _grid(
    rows: Sequence[Row], names: Sequence[str], panels: Sequence[_Panel], inches: float
) -> tuple["Figure", list[tuple["Axes", _Panel]]]:
    """Those of the panels that have something to show, side by side, with a line for each row."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install 'secinfer[plots]'.") from error

    panels = [x for x in panels if any(row.get(key) is not None for key in x.series for row in rows)]
    if not panels:
        raise ValueError("There is nothing to plot, since no backend can run the model.")
    names = [_shortened(printable(name)) for name in names]
    size = 1.7 * len(panels) + 0.06 * max(map(len, names)), inches + 0.9
    figure, grid = pyplot.subplots(1, len(panels), squeeze=False, figsize=size, layout="constrained")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or Jupyter would show it both as the cell's result and as an open figure
    figure.patch.set_alpha(0)
    for axes in grid[0]:
        axes.set(facecolor="none", ylim=(len(rows) - 0.5, -0.5), yticks=[], axisbelow=True)
        axes.grid(False)
        axes.spines[:].set_visible(False)
        axes.spines["left"].set(visible=True, color=_INK, linewidth=0.6)
        axes.tick_params(colors=_INK, labelsize=8, length=0)
        shaded = [(at - 0.5, at + 0.5) for at in range(0, len(rows), 2)] if len(rows) <= _MOST_NAMES else []
        for top, bottom in shaded:
            axes.axhspan(top, bottom, color=_INK, alpha=0.08, linewidth=0, zorder=0)
    every = math.ceil(len(rows) / _MOST_NAMES)
    grid[0, 0].set_yticks(range(0, len(rows), every), names[::every], parse_math=False, usetex=False)
    return figure, list(zip(grid[0], panels, strict=True))


def _bars(axes: "Axes", panel: _Panel, rows: Sequence[Row]) -> list[Any]:
    """One bar for each series of each row. The title's second line names the series, in their colours."""
    height, drawn = 0.76 / len(panel.series), []
    heading = axes.set_title(f"{panel.title}\n", loc="left", color=_INK, fontsize=10, fontweight="bold")
    anchor = {"xy": (0, 0), "xycoords": heading}
    for position, ((key, name), colour) in enumerate(
        zip(panel.series.items(), (_BLUE, _AMBER), strict=False)
    ):
        places = [at - 0.38 + (position + 0.5) * height for at in range(len(rows))]
        values = [x if (x := row[key]) is not None and math.isfinite(x) else 0 for row in rows]
        colours = [_RED if key == "range_used" and x > 1 else colour for x in values]
        drawn.append(axes.barh(places, values, height, color=colours, linewidth=0))
        if name:
            legend = axes.annotate(f"{name}   ", color=colour, fontsize=8, va="bottom", **anchor)  # type: ignore[arg-type]
            anchor = {"xy": (1, 0), "xycoords": legend}
    axes.set_xlim(left=0)
    return drawn


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
