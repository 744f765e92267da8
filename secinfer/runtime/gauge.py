"""How far a party has come in a call, for a progress bar."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from secinfer.net.links import Links
from secinfer.net.meter import Meter
from secinfer.plan.program import Plan
from secinfer.runtime.timesheet import labels

_IDLE = Meter(), 1


class Gauge:
    """Any thread may read it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._watched = _IDLE

    def timed(self, links: Links, plan: Plan) -> AbstractContextManager[None]:
        """A party takes its part in a call within this."""
        self._watched = links.meter, len(plan.steps)
        return links.timed(labels(plan))

    def samples_done(self) -> float:
        meter, steps = self._watched
        return meter.samples_done(steps)


def slowest(samples_done: Iterable[float]) -> float:
    """Of the parties that walk the plan. Others stay at zero."""
    return min(filter(None, samples_done), default=0.0)
