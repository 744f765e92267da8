"""A lock that outlasts a fork."""

import os
import threading


class ProcessLock:
    """Call it for this process's own lock, since a lock's holder does not come through a fork."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())
