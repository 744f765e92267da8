"""Keeps a stock of prepared material up, from a thread and a conversation of its own."""

import logging
import threading

from secinfer.errors import LinkError, SecinferError
from secinfer.runtime.cluster.group import Group

LOOK_SECONDS = 0.5  # other processes may use the same folder
LONGEST_PAUSE = 16.0  # seconds, after failures in a row

log = logging.getLogger("secinfer")


class Refill:
    def __init__(self, group: Group, stock: int) -> None:
        self._group, self._stock = group, stock
        self._woken, self._stopping, self._heeds_calls = threading.Event(), False, True
        self._thread = threading.Thread(target=self._run, name="secinfer-refill", daemon=True)
        self._thread.start()

    def after_call(self) -> None:
        """The stock may be short now, and the servers are evidently there."""
        if self._heeds_calls:
            self._woken.set()

    def close(self) -> None:
        self._stopping = True
        while self._thread.is_alive() and self._thread is not threading.current_thread():
            self._woken.set()
            self._group.interrupt()
            self._thread.join(LOOK_SECONDS)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping:
            try:
                if (short := self._stock - self._group.store.count()) > 0:
                    self._group.prepare(self._group.seat.most_prepared(short))
                pause, self._heeds_calls = 0.0 if short > 0 else LOOK_SECONDS, True
            except SecinferError as error:
                pause = min(LONGEST_PAUSE, 2 * max(pause, LOOK_SECONDS))
                self._heeds_calls = isinstance(error, LinkError)  # no call empties a full disk
                if not self._stopping:
                    log.warning("Refilling failed, and will be tried again: %s", error)
            self._woken.wait(pause)
            self._woken.clear()
        self._group.close()
