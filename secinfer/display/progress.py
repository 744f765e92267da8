"""Progress bars for jobs that take more than a second, in a terminal or in Jupyter.

A job only keeps count. One thread looks at the jobs now and then, and it ends when there are none, so that a
short job costs a few microseconds. Jobs within one another share a line.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from secinfer.display.screens import Line, Screen, find_screen
from secinfer.display.units import printable

QUIET_SECONDS = 1.0
_TITLE_SECONDS = 0.3  # that an inner job lasts before it is named
_TICK_SECONDS = 0.1
_NEARLY_DONE = 0.8


@dataclass(eq=False, slots=True)
class Job:
    title: str
    total: int | None
    poll: Callable[[], float] | None
    began: float = 0.0
    done: float = 0.0

    def advance(self, count: float = 1) -> None:
        self.done += count


@contextmanager
def progress(title: str, total: int | None = None, poll: Callable[[], float] | None = None) -> Iterator[Job]:
    """Show a job. Either advance it, or give `poll`, from which another thread learns how much is done."""
    job = Job(title, total, poll)
    if not (screen := _board.screen or find_screen(sys.stderr)):
        yield job
        return
    try:
        _board.add(job, screen)
        yield job
    finally:
        _board.remove(job)


class _Board:
    """Every job in progress, by the thread that does it, the outermost first."""

    def __init__(self) -> None:
        self.screen: Screen | None = None  # while it shows something
        self._jobs: dict[Job, int] = {}
        self._lock = threading.Lock()
        self._ticker: threading.Thread | None = None

    def add(self, job: Job, screen: Screen) -> None:
        job.began = time.monotonic()
        with self._lock:
            self._jobs[job] = threading.get_ident()
            if not (self._ticker and self._ticker.is_alive()):
                self._ticker = threading.Thread(
                    target=self._tick, args=(screen,), name="secinfer-progress", daemon=True
                )
                self._ticker.start()

    def remove(self, job: Job) -> None:
        self._jobs.pop(job, None)
        with self._lock:
            if self.screen and not self._jobs:
                self._clear()

    def _tick(self, screen: Screen) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if self._ticker is not threading.current_thread():
                    return
                if lines := self._lines():
                    self.screen = screen
                    screen.show(lines)
                else:
                    self._clear()
                if not self._jobs:
                    self._ticker = None
                    return

    def _clear(self) -> None:
        if self.screen:
            self.screen.clear()
            self.screen = None

    def _lines(self) -> list[Line]:
        threads: dict[int, list[Job]] = {}
        for job, thread in self._jobs.copy().items():
            threads.setdefault(thread, []).append(job)
        now = time.monotonic()
        lines = [_line(jobs, now) for jobs in threads.values() if now - jobs[0].began >= QUIET_SECONDS]
        if not self.screen and all((line.share or 0) > _NEARLY_DONE for line in lines):
            return [line for line in lines if line.elapsed.total_seconds() >= 2 * QUIET_SECONDS]
        return lines


def _line(jobs: list[Job], now: float) -> Line:
    named = [jobs[0], *(job for job in jobs if now - job.began >= _TITLE_SECONDS)]
    first, *others = dict.fromkeys(printable(job.title) for job in named)
    title = ": ".join([first, *(other[:1].lower() + other[1:] for other in others[-1:])])
    elapsed = timedelta(seconds=int(now - jobs[0].began))
    for job in named:
        if job.total:
            if job.poll:
                job.done = max(job.done, job.poll())
            count = f"{min(int(job.done), job.total):,}/{job.total:,}" if job.total > 1 else ""
            return Line(title, min(1.0, job.done / job.total) or None, count, elapsed)
    return Line(title, None, "", elapsed)


def _start_afresh() -> None:
    global _board
    _board = _Board()


_board = _Board()
os.register_at_fork(after_in_child=_start_afresh)
