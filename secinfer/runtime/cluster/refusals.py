"""The log of callers that were turned away. Anybody can cause a line in it, so it grows at a bounded rate."""

import logging
import time

MOST_LINES = 30  # in one period
PERIOD_SECONDS = 60.0

log = logging.getLogger("secinfer")


class Refusals:
    def __init__(self, name: str) -> None:
        self._name, self._count, self._since = name, 0, time.monotonic()

    def add(self, origin: str, reason: str) -> None:
        self._count += 1
        if self._count <= MOST_LINES:
            log.warning("%s turned away a caller from %s: %s", self._name, origin, reason)

    def expire(self) -> None:
        if time.monotonic() - self._since >= PERIOD_SECONDS:
            self.sum_up()

    def sum_up(self) -> None:
        """End the period, with one line for all those that had none."""
        if self._count > MOST_LINES:
            log.warning("%s turned away %d more caller(s)", self._name, self._count - MOST_LINES)
        self._count, self._since = 0, time.monotonic()
