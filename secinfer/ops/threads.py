"""How many cores the CPU kernels use."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


def limit_own_threads(count: int) -> None:
    """Set the number of torch's threads for the calling thread alone.

    `torch.set_num_threads` would also set it for every thread that starts later, so ask OpenMP itself.
    """
    torch.get_num_threads()  # torch gives each thread its default on first use, which must come before ours
    with suppress(AttributeError):  # a build without OpenMP has one pool for all threads
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(count)


@contextmanager
def own_threads(count: int) -> Iterator[None]:
    """`limit_own_threads` for a while."""
    before = torch.get_num_threads()
    limit_own_threads(count)
    try:
        yield
    finally:
        limit_own_threads(before)
