"""Shares out this machine's memory and cores."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from secinfer.backends.base import Backend
from secinfer.display.units import format_bytes
from secinfer.errors import ResourceError

CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def total_memory() -> int:
    """The machine's memory in bytes, or the container's limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such controller, or "max"
            limits.append(int(path.read_text()))
    return min(limits)


def require_memory(needed: int, total: int, job: str, advice: str = "") -> None:
    if needed > total:
        raise ResourceError(
            f"{job} needs about {format_bytes(needed)} for all the parties, "
            f"and this machine has {format_bytes(total)}. {advice}Use a smaller job or a larger machine."
        )


def threads_for_each(backend: Backend) -> int:
    """Each server's share of torch's threads. OpenMP teams spin as they wait, so they must not overlap."""
    return max(1, round(torch.get_num_threads() / (len(backend.servers) + backend.busy_client)))
