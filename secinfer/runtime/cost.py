"""What a call cost, as its links counted it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from secinfer.display.units import counted, format_bytes, format_seconds
from secinfer.net.meter import Meter


@dataclass(frozen=True)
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
    def of_preparing(meters: Sequence[Meter], seconds: float, stored_bytes: int) -> "Cost":
        return replace(Run.measured(meters, seconds).offline, seconds=seconds, stored_bytes=stored_bytes)

    @staticmethod
    def beside(costs: Sequence["Cost"]) -> "Cost":
        """Of groups of workers that ran side by side."""
        seconds, sent, rounds, stored = zip(*map(astuple, costs), strict=True)
        return Cost(max(seconds), sum(sent), max(rounds), sum(stored))

    def __str__(self) -> str:
        duration, rounds = format_seconds(self.seconds), counted(self.rounds, "round")
        stored = f", {format_bytes(self.stored_bytes)} stored" if self.stored_bytes else ""
        return f"{duration}, {format_bytes(self.bytes)}, {rounds}{stored}"


@dataclass(frozen=True)
class Run:
    """The cost of one call.

    The phases are interleaved. So `offline.seconds` is the longest that any one party stood waiting for
    offline messages, and `online.seconds` is the rest of the call.
    """

    offline: Cost = Cost()
    online: Cost = Cost()

    @staticmethod
    def measured(meters: Sequence[Meter], seconds: float) -> "Run":
        """From every party's counters, and the time that the call took."""
        waited = min(seconds, max(meter.offline_wait for meter in meters))

        def cost(offline: bool) -> Cost:
            return Cost(
                seconds=waited if offline else seconds - waited,
                bytes=sum(meter.bytes_sent[offline] for meter in meters),
                rounds=max(meter.depth[offline] for meter in meters),
            )

        return Run(cost(offline=True), cost(offline=False))

    @staticmethod
    def beside(runs: Sequence["Run"]) -> "Run":
        return Run(Cost.beside([run.offline for run in runs]), Cost.beside([run.online for run in runs]))

    def __str__(self) -> str:
        return f"offline: {self.offline}; online: {self.online}"
