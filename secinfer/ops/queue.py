"""Work and copies that run on a device in order, while the CPU gets on with something else."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


class Queue:
    """The CPU's: work is done as it is asked for, and nothing has to move."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def current(self) -> AbstractContextManager[object]:
        """Within this, the thread's ops on the device join the queue. Copies must be made within it."""
        return nullcontext()

    def upload(self, x: Tensor) -> Tensor:
        return x

    def download(self, x: Tensor) -> Tensor:
        """The tensor on the CPU."""
        return x

    def await_device(self) -> None:
        """Wait for all work on the device, so that any queue may read what it made."""


class CudaQueue(Queue):
    """A stream of its own. Copies go through pinned memory, without which they would block."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def upload(self, x: Tensor) -> Tensor:
        return x.pin_memory().to(self.device, non_blocking=True) if x.is_cpu else x

    def download(self, x: Tensor) -> Tensor:
        copy = x.to("cpu", non_blocking=True)  # torch pins it
        # A blocking event sleeps, and leaves its core to the other mini-batches.
        arrival = torch.cuda.Event(blocking=True)
        arrival.record(self._stream)
        arrival.synchronize()
        return copy

    def await_device(self) -> None:
        torch.cuda.synchronize(self.device)


def open_queue(device: torch.device) -> Queue:
    return CudaQueue(device) if device.type == "cuda" else Queue(device)
