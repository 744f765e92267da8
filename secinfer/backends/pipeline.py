"""Keeps several mini-batches in flight at one party, so that its devices, cores and links all have work.

Each mini-batch runs straight through the plan in a lane: a thread, a queue on one device, and a place in the
line for the links. Two lanes alternate between the CPU and the links while the rest are on their devices.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.net.links import Links
from secinfer.net.turns import ACTIVE, Line, TurnLinks
from secinfer.ops.devices import find_devices
from secinfer.ops.queue import Queue, open_queue
from secinfer.ops.threads import limit_own_threads


def count_lanes(devices: Sequence[str]) -> int:
    """The same number on each device. The CPU alone has nothing to overlap with."""
    if list(devices) == ["cpu"]:
        return 1
    return len(devices) * -(-2 * ACTIVE // len(devices))


def split_among(tensors: Sequence[Tensor], lanes: int) -> list[Sequence[Tensor]]:
    """Each lane's samples of all the tensors."""
    return [tensors] if lanes == 1 else list(zip(*(x.tensor_split(lanes) for x in tensors), strict=True))


@dataclass(frozen=True)
class Lane:
    links: Links
    queue: Queue
    step_aside: Callable[[], None]

    def download(self, x: Tensor) -> Tensor:
        """Every party must call this at the same point of the protocol."""
        return self.queue.download(x, meanwhile=self.step_aside)


class Pipeline:
    """Outside `run`, each lane's links are simply the party's. After an error it is of no more use."""

    def __init__(self, links: Links, devices: Sequence[str]) -> None:
        found, count = find_devices(devices), count_lanes(devices)
        queues = [open_queue(found[at % len(found)]) for at in range(count)]
        self._line = Line()
        self._places = [TurnLinks(links, self._line) for _ in queues]
        if count == 1:
            self.lanes = [Lane(links, queues[0], step_aside=lambda: None)]
        else:
            self.lanes = [Lane(place, queues[at], place.step_aside) for at, place in enumerate(self._places)]

    def run(self, jobs: Sequence[Callable[[], Tensor]]) -> Tensor:
        """Run each job in the lane of the same number, and join their results."""
        if len(jobs) == 1:
            with self.lanes[0].queue.current():
                return jobs[0]()

        results: dict[int, Tensor] = {}
        errors: list[BaseException] = []
        cores = -(-torch.get_num_threads() // ACTIVE)

        def work(at: int) -> None:
            try:
                limit_own_threads(cores)
                with torch.inference_mode(), self.lanes[at].queue.current():
                    results[at] = jobs[at]()
                self._places[at].leave()
            except BaseException as error:
                errors.append(error)
                self._line.abandon()

        self._line.form(self._places[: len(jobs)])
        name = threading.current_thread().name
        threads = [
            threading.Thread(target=work, args=(at,), name=f"{name}-lane{at}", daemon=True)
            for at in range(len(jobs))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return torch.cat([results[at] for at in range(len(jobs))])
