"""Work and copies that run on a device in order, while the CPU gets on with something else."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

FEWEST_DEVICE_ELEMENTS = 1 << 16
"""A circuit on fewer stays on the CPU, where its messages need no copies."""


class Queue:
    """The CPU's: work is done as it is asked for, and nothing has to move."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def current(self) -> AbstractContextManager[object]:
        """Within this, the thread's ops on the device join the queue. Copies must be made within it."""
        return nullcontext()

    def upload(self, x: Tensor) -> Tensor:
        return x

    def download(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """The tensors on the CPU."""
        return list(tensors)

    def place(self, x: Tensor) -> Tensor:
        """The tensor wherever a circuit on it runs best."""
        return x

    def await_device(self) -> None:
        """Wait for all work on the device, so that any queue may read what it made."""


class CudaQueue(Queue):
    """A stream of its own. Copies go through pinned memory, without which they would block."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)
        # A blocking event sleeps, and leaves its core to the other mini-batches.
        self._arrival = torch.cuda.Event(blocking=True)

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def upload(self, x: Tensor) -> Tensor:
        return x.pin_memory().to(self.device, non_blocking=True) if x.is_cpu else x

    def download(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        tensors = list(tensors)
        if all(x.is_cpu for x in tensors):
            return tensors
        copies = [x.to("cpu", non_blocking=True) for x in tensors]  # torch pins them
        self._arrival.record(self._stream)
        self._arrival.synchronize()
        return copies

    def place(self, x: Tensor) -> Tensor:
        return self.upload(x) if x.numel() >= FEWEST_DEVICE_ELEMENTS else self.download([x])[0]

    def await_device(self) -> None:
        torch.cuda.synchronize(self.device)


def open_queue(device: torch.device) -> Queue:
    return CudaQueue(device) if device.type == "cuda" else Queue(device)
