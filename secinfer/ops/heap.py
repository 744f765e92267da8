"""When the C library and Python give memory back."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """For a process that is only a party.

    By default glibc hands large blocks back to the kernel, and every large message then faults in fresh
    pages. It would also keep a heap for each thread, whose free memory no other conversation could use.
    """
    with suppress(AttributeError):  # another C library
        for setting in (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 256 << 20), (_M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(*setting)


def trim_heap() -> None:
    """glibc keeps the gaps between live blocks resident, and seldom finds aligned tensors to fit them."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects that last: each collection would walk them all, and torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
