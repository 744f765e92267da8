"""The tables of layers and of steps, and the layer where the error grows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from secinfer.backends.prediction import Prediction
from secinfer.display.blocks import Column, Grid
from secinfer.display.page import Table
from secinfer.display.units import format_bytes, format_count, format_share
from secinfer.plan.layers import Layer, layers_of
from secinfer.plan.program import Linear, Plan, Rescale
from secinfer.reports.error import rank
from secinfer.reports.probe import Book, Findings, step_names
from secinfer.runtime.timesheet import Rows


# These have names so that a report can be pickled.
def _overflows(range_used: float) -> bool:
    return range_used > 1


def _unless_zero(count: int) -> str:
    return format_count(count) if count else ""


def _bytes_unless_zero(count: int) -> str:
    return format_bytes(count) if count else ""


def _position(place: int) -> str:
    return str(place) if place >= 0 else ""


_NAME = Column("layer", "layer", hint="where")
_FIGURES = (
    Column("error", "error", format_share, "on the data", bar=True),
    Column("range_used", "range\nused", "{:.0%}".format, "on the data", bar=True, alarm=_overflows),
    Column("out_of_range", "out of\nrange", _unless_zero, "on the data", alarm=bool),
    Column("weight_bits", "weight", str, "bits"),
    Column("value_bits", "value", str, "bits"),
    Column("widest_bits", "widest", str, "bits", optional=True),
    Column("offline_bytes", "offline\nbytes", _bytes_unless_zero, "predicted cost", bar=True),
    Column("online_bytes", "online\nbytes", _bytes_unless_zero, "predicted cost", bar=True),
    Column("offline_rounds", "offline\nrounds", _unless_zero, "predicted cost", optional=True),
    Column("online_rounds", "online\nrounds", _unless_zero, "predicted cost", bar=True),
    Column("stored_bytes", "stored", _bytes_unless_zero, "predicted cost", bar=True),
    Column("memory", "memory", _bytes_unless_zero, "predicted cost", bar=True),
)
_SUMS = ("out_of_range", "offline_bytes", "online_bytes", "offline_rounds", "online_rounds", "stored_bytes")
_NOTES = (
    "Error is that of a layer's result, and includes the earlier layers'. A sample that uses over 100% of a "
    "range is refused. Stored material and working memory are those of all parties together.",
)


class Growth(NamedTuple):
    layer: str
    where: str
    before: float  # the largest error among the layer's sources
    after: float


def tabulate(plan: Plan, book: Book, prediction: Prediction) -> tuple[Table, Table]:
    """By layer, and by step. `book` is empty if there was no data."""
    findings = {at: book[name] for at, name in enumerate(step_names(plan)) if name in book}
    costs = {row.place: row for row in prediction.rows}

    def record(layer: Layer) -> dict[str, Any]:
        steps = [plan.steps[at] for at in layer.steps if at >= 0]
        found: list[Findings] = [findings[at] for at in layer.steps if at in findings]
        rows = [costs[at] for at in layer.steps]
        return {
            "layer": layer.name,
            "operations": layer.operations,
            "where": layer.where,
            "error": next((x.error.value for x in reversed(found) if x.error.value is not None), None),
            "range_used": _most(x.range_used for x in found),
            "out_of_range": sum(x.out_of_range for x in found) if book else None,
            "weight_bits": _most(x.weight_bits for x in steps if isinstance(x, Linear)),
            "value_bits": steps[-1].bits if steps else None,
            "widest_bits": _most(x.width if isinstance(x, Rescale) else x.bits for x in steps),
            "offline_bytes": sum(row.offline.bytes for row in rows),
            "online_bytes": sum(row.online.bytes for row in rows),
            "offline_rounds": sum(row.offline.rounds for row in rows),
            "online_rounds": sum(row.online.rounds for row in rows),
            "stored_bytes": sum(row.stored_bytes for row in rows),
            "memory": max(row.memory for row in rows),
        }

    rows = Rows.of(plan)
    steps = [{"step": x.steps.start, **record(x)} for x in rows.steps]
    return (
        _table("Layers", [Column("operations", "does", optional=True)], list(map(record, rows.layers))),
        _table(
            "Steps",
            [Column("step", "step", _position), Column("operations", "does")],
            steps,
        ),
    )


def growths(plan: Plan, table: Table) -> list[Growth]:
    """The layers that add to the error, the worst first.

    An error counts only as far as it lasts along some path to an output, so a passing spike is not blamed.
    """
    errors = {row["layer"]: row["error"] for row in table if row["error"] is not None}
    layers = [layer for layer in layers_of(plan) if layer.name in errors]
    owners = {at: layer.name for layer in layers for at in layer.steps}
    sources = {
        layer.name: {owners[x] for at in layer.steps for x in plan.steps[at].sources if x in owners}
        - {layer.name}
        for layer in layers
    }
    lasting: dict[str, float] = {}  # until a layer is reached, the most that lasts in any of its readers
    for layer in reversed(layers):
        own = rank(errors[layer.name])
        lasting[layer.name] = min(own, lasting.get(layer.name, own))
        for source in sources[layer.name]:
            lasting[source] = max(lasting.get(source, 0.0), lasting[layer.name])
    added = {name: lasting[name] - max(map(lasting.__getitem__, x), default=0) for name, x in sources.items()}
    return [
        Growth(x.name, x.where, max((errors[y] for y in sources[x.name]), default=0.0), errors[x.name])
        for x in sorted((x for x in layers if added[x.name] > 0), key=lambda x: -added[x.name])
    ]


def in_words(layer: str) -> str:
    """A `Sequential` numbers its layers, and a bare number would read as a count."""
    return f"layer {layer}" if layer[:1].isdigit() else layer


def _table(title: str, leading: Sequence[Column], records: list[dict[str, Any]]) -> Table:
    total: dict[str, Any] = {key: sum(row[key] or 0 for row in records) for key in _SUMS}
    figures = [column for column in _FIGURES if column.key != "out_of_range" or total["out_of_range"]]
    return Table(Grid(title, [_NAME, *leading, *figures], records, {"layer": "total", **total}, _NOTES))


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
