"""Hands freed memory back to the system."""

import ctypes
from contextlib import suppress


def trim_heap() -> None:
    """glibc keeps the gaps between live blocks resident, and seldom finds aligned tensors to fit them."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
