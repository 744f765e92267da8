"""Keeps a stock of prepared material up, from a thread and a conversation of its own."""

import logging
import threading

from secinfer.errors import SecinferError
from secinfer.runtime.cluster.group import Group

LOOK_SECONDS = 0.5  # other processes may use the same folder
LONGEST_PAUSE = 16.0  # seconds, after failures in a row

log = logging.getLogger("secinfer")


class Refill:
    def __init__(self, group: Group, stock: int) -> None:
        self._group, self._stock = group, stock
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="secinfer-refill", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        while self._thread.is_alive() and self._thread is not threading.current_thread():
            self._group.interrupt()
            self._thread.join(LOOK_SECONDS)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                if (short := self._stock - self._group.store.count()) > 0:
                    self._group.prepare(self._group.seat.most_prepared(short))
                pause = 0.0 if short > 0 else LOOK_SECONDS
            except SecinferError as error:
                pause = min(LONGEST_PAUSE, 2 * max(pause, LOOK_SECONDS))
                if not self._stopping.is_set():
                    log.warning("Refilling failed, and is tried again in %g s: %s", pause, error)
        self._group.close()
