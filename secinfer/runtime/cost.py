"""What a call cost, as its links counted it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

from secinfer.display.units import counted, format_bytes, format_seconds
from secinfer.net.meter import Meter
from secinfer.plan.program import Plan
from secinfer.runtime.timesheet import Breakdown, Rows, Timesheet


@dataclass(frozen=True, repr=False)
class Cost:
    """The cost of one phase.

    `bytes` is the payload over all links, and `rounds` the longest chain of one-way messages.
    `stored_bytes` is the most prepared material that any one party holds.
    """

    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0
    stored_bytes: int = 0

    @staticmethod
    def beside(costs: Sequence["Cost"]) -> "Cost":
        """Of groups of workers that ran side by side."""
        seconds, sent, rounds, stored = zip(*map(astuple, costs), strict=True)
        return Cost(max(seconds), sum(sent), max(rounds), sum(stored))

    def __repr__(self) -> str:
        duration, rounds = format_seconds(self.seconds), counted(self.rounds, "round")
        stored = f", {format_bytes(self.stored_bytes)} stored" if self.stored_bytes else ""
        return f"{duration}, {format_bytes(self.bytes)}, {rounds}{stored}"


class _Itemized:
    timesheet = Timesheet()  # not a field, so that costs compare and convert as plain numbers

    @property
    def layers(self) -> Breakdown:
        """Each party's seconds of working and of waiting, and the bytes that it sent, layer by layer."""
        return Breakdown(self.timesheet.rows.layers, self.timesheet.parties)

    @property
    def steps(self) -> Breakdown:
        """The same, for each step of the plan."""
        return Breakdown(self.timesheet.rows.steps, self.timesheet.parties)

    def itemized(self, timesheet: Timesheet) -> Self:
        vars(self)["timesheet"] = timesheet
        return self


@dataclass(frozen=True, repr=False)
class Run(_Itemized):
    """The cost of one call.

    The phases are interleaved. So `offline.seconds` is the longest that any one party stood waiting for
    offline messages, and `online.seconds` is the rest of the call.
    """

    offline: Cost = Cost()
    online: Cost = Cost()

    @staticmethod
    def measured(plan: Plan, meters: Sequence[Meter], seconds: float) -> "Run":
        """From every party's counters, and the time that the call took."""
        waited = min(seconds, max(meter.offline_wait for meter in meters))

        def cost(offline: bool) -> Cost:
            return Cost(
                seconds=waited if offline else seconds - waited,
                bytes=sum(meter.bytes_sent[offline] for meter in meters),
                rounds=max(meter.depth[offline] for meter in meters),
            )

        return Run(cost(offline=True), cost(offline=False)).itemized(Timesheet(Rows.of(plan), [meters]))

    @staticmethod
    def of_preparing(plan: Plan, meters: Sequence[Meter], seconds: float, stored_bytes: int) -> "Run":
        run = Run.measured(plan, meters, seconds)
        return Run(replace(run.offline, seconds=seconds, stored_bytes=stored_bytes)).itemized(run.timesheet)

    @staticmethod
    def beside(plan: Plan, runs: Sequence["Run"]) -> "Run":
        whole = Run(Cost.beside([run.offline for run in runs]), Cost.beside([run.online for run in runs]))
        return whole.itemized(Timesheet(Rows.of(plan), [x for run in runs for x in run.timesheet.groups]))

    def __repr__(self) -> str:
        return f"offline: {self.offline}; online: {self.online}"


@dataclass(frozen=True, repr=False)
class Preparation(Cost, _Itemized):
    """The cost of one `prepare`."""

    @staticmethod
    def of(run: Run) -> "Preparation":
        return Preparation(*astuple(run.offline)).itemized(run.timesheet)
