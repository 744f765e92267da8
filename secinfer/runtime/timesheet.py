"""Where a call's time and bytes went, by layer and party. Nothing is worked out until somebody looks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from secinfer.display.blocks import Block, Column, Grid
from secinfer.display.page import Page
from secinfer.display.units import format_bytes, format_seconds
from secinfer.net.meter import BEGIN, END, Meter, Tally, added, side_by_side
from secinfer.ops.profiler import profiling
from secinfer.plan.cache import by_plan
from secinfer.plan.layers import Layer, layers_of, operation
from secinfer.plan.program import Plan

_BEGINNING = Layer("(begin)", "", range(BEGIN, BEGIN + 1), "seeds, keys")
_ENDING = Layer("(end)", "", range(END, END + 1), "checks, outputs")


@dataclass(frozen=True)
class Rows:
    layers: Sequence[Layer] = ()
    steps: Sequence[Layer] = ()

    @classmethod
    @by_plan
    def of(cls, plan: Plan) -> "Rows":
        layers = layers_of(plan)
        steps = [
            Layer(layer.name, plan.steps[at].where, range(at, at + 1), operation(plan.steps[at]))
            for layer in layers
            for at in layer.steps
        ]
        return Rows([_BEGINNING, *layers, _ENDING], [_BEGINNING, *steps, _ENDING])


def labels(plan: Plan) -> dict[int, str] | None:
    """Each step's name in `torch.profiler`, if that is running."""
    return {row.steps.start: row.name for row in Rows.of(plan).steps} if profiling() else None


@dataclass(frozen=True)
class Timesheet:
    """`groups` has the meters of each group of workers. They ran side by side."""

    rows: Rows = field(default_factory=Rows)
    groups: Sequence[Sequence[Meter]] = ()

    @cached_property
    def parties(self) -> dict[str, list[Tally]]:
        workers = defaultdict(list)
        for meters in self.groups:
            for party in {meter.party for meter in meters} - {""}:
                workers[party].append(added(x for m in meters if m.party == party for x in m.tallies()))
        return {party: side_by_side(workers[party]) for party in sorted(workers)}


def _format_time(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else format_seconds(seconds)


class Breakdown(Page):
    """A call's measured seconds and bytes, for each layer or step and each party. Bytes are the sender's."""

    def __init__(self, rows: Sequence[Layer], parties: dict[str, list[Tally]]) -> None:
        self._rows = rows
        self._parties = {party: {x.step: x for x in tallies} for party, tallies in parties.items()}

    def records(self) -> list[dict[str, Any]]:
        """One for each row and party, for `pandas.DataFrame` or JSON. Seconds that were not told are None."""
        return [record for row in self._rows for record in self._records(row)]

    def __getitem__(self, layer: str) -> dict[str, dict[str, Any]]:
        """The records of the first row of that name, by party."""
        for row in self._rows:
            if row.name == layer:
                return {record["party"]: record for record in self._records(row)}
        raise KeyError(f"No layer is named {layer!r}.")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.records())

    def blocks(self) -> Sequence[Block]:
        names = [Column("layer", "layer", hint="where"), Column("operations", "does", optional=True)]
        times = [
            Column(f"{party} {key}_seconds", key, _format_time, party, bar=key == "working")
            for party in self._parties
            for key in ("working", "waiting")
        ]
        sizes = [
            Column(f"{party} {key}_bytes", key, format_bytes, party, bar=True)
            for party in self._parties
            for key in ("offline", "online")
        ]
        lines = [self._line(row) for row in self._rows]
        total: dict[str, Any] = {"layer": "total"}
        for column in times + sizes:
            total[column.key] = sum(line[column.key] or 0 for line in lines) or None
        return [
            Grid(title, names + columns, lines, total)
            for title, columns in (("Time", times), ("Bytes sent", sizes))
            if any(total[column.key] for column in columns)
        ] or [Grid("Nothing ran", names, [])]

    def _records(self, row: Layer) -> Iterator[dict[str, Any]]:
        for party, tallies in self._parties.items():
            own = [tallies.get(at, Tally(at)) for at in row.steps]
            told = not any(x.is_untimed for x in own)
            yield {
                "layer": row.name,
                "step": row.steps.start,
                "operations": row.operations,
                "where": row.where,
                "party": party,
                "working_seconds": sum(x.working for x in own) if told else None,
                "waiting_seconds": sum(x.waiting for x in own) if told else None,
                "offline_bytes": sum(x.offline_bytes for x in own),
                "online_bytes": sum(x.online_bytes for x in own),
            }

    def _line(self, row: Layer) -> dict[str, Any]:
        """All the parties side by side. Zeros are left blank."""
        line = {f"{x['party']} {key}": value or None for x in self._records(row) for key, value in x.items()}
        return {"layer": row.name, "operations": row.operations, "where": row.where, **line}
