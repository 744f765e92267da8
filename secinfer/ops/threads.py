"""How many cores the CPU kernels use."""

import ctypes
from contextlib import suppress

import torch


def limit_own_threads(count: int) -> None:
    """Set the number of torch's threads for the calling thread alone.

    `torch.set_num_threads` would also set it for every thread that starts later, so ask OpenMP itself.
    """
    torch.get_num_threads()  # torch gives each thread its default on first use, which must come before ours
    with suppress(AttributeError):  # a build without OpenMP has one pool for all threads
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(count)
