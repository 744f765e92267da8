"""A module's parties on other hosts. Each batch is spread over the groups of workers, in order."""

import os
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from secinfer.backends.base import CLIENT
from secinfer.display.progress import progress
from secinfer.display.units import format_bytes
from secinfer.errors import LinkError, ResourceError
from secinfer.ops.profiler import invitation
from secinfer.plan.program import Plan, Result, Weights
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.group import Group, Progress, fetch_model
from secinfer.runtime.cluster.ranks import Ranks, Share, torchrun_rank
from secinfer.runtime.cluster.refill import Refill
from secinfer.runtime.cluster.seat import Seat, Unreachable
from secinfer.runtime.cost import Preparation, Run
from secinfer.runtime.saved.folder import SavedModel

RETRY_SECONDS = 0.1

Outcome = TypeVar("Outcome")


class Remote:
    """Under torchrun this process speaks to its own worker's group, and otherwise to them all."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        folder: Path | None,
        *,
        device: str,
        stock: int,
        wait: float,
        progress: Progress | None,
    ) -> None:
        identity, rank = cluster.identity(name, server=False), torchrun_rank(cluster)
        waiting = partial(patiently, deadline=time.monotonic() + wait)
        self._workers, self._stock = cluster.workers, -(-stock // cluster.workers)
        if folder:
            saved = SavedModel(folder)
            self.model, self._held = saved.public, saved.held(CLIENT)
        else:
            seat = Seat(cluster, identity, rank or 0, None)
            self.model, self._held = waiting(partial(fetch_model, seat)), {}
        self._seats = [
            Seat(cluster, identity, worker, self.model, [device])
            for worker in (range(cluster.workers) if rank is None else [rank])
        ]
        self.backend, self._progress = self._seats[0].backend, progress
        if CLIENT in self.model.roles and not folder:
            raise ValueError(
                f"A client of the {self.backend.name} backend needs {CLIENT}.safetensors. Give the saved "
                f"model's folder as model=, as --model, or as the key `model` in {cluster.path}."
            )
        if stock:
            self._require_room(self._stock)
        self._turns = {"run": 0, "prepare": 0}
        self._begin()
        with ExitStack() as on_error:
            on_error.callback(self.close)
            for group in self._groups.values():
                waiting(group.connect)
            self._ranks = None if rank is None else Ranks(identity)
            if self._ranks:
                self._resources.callback(self._ranks.close)
            self._start_refills()
            on_error.pop_all()

    def run(self, plan: Plan, weights: Weights, inputs: Sequence[Tensor]) -> tuple[Result, Run]:
        sizes = self._shares("run", len(inputs[0]))
        parts = list(zip(*(x.split(sizes) for x in inputs), strict=True))
        with progress("Running", self._own(sizes), self._samples_done):
            shares = self._spread(sizes, inputs, lambda group: group.run(parts[group.seat.worker]))
        for refill in self._refills:
            refill.after_call()
        return Result.join([result for result, _ in shares if result]), Run.beside(
            plan, [run for _, run in shares]
        )

    def prepare(self, plan: Plan, weights: Weights, samples: int) -> Preparation:
        self._require_room(-(-samples // self._workers))
        sizes = self._shares("prepare", samples)
        with progress("Preparing", self._own(sizes), self._samples_done):
            shares = self._spread(sizes, [], lambda group: (None, group.prepare(sizes[group.seat.worker])))
        return Preparation.of(Run.beside(plan, [run for _, run in shares]))

    def close(self) -> None:
        self._finalizer()

    def _begin(self) -> None:
        """What belongs to one process."""
        self._process, self._resources = os.getpid(), ExitStack()
        self._groups = {seat.worker: Group(seat, self._held, self._progress) for seat in self._seats}
        for group in self._groups.values():
            self._resources.callback(group.close)
        self._finalizer = weakref.finalize(self, _release, self._resources, self._process)

    def _start_refills(self) -> None:
        self._refills = [Refill(Group(seat, self._held), self._stock) for seat in self._seats if self._stock]
        for refill in self._refills:
            self._resources.callback(refill.close)

    def _require_room(self, samples: int) -> None:
        size = format_bytes(samples * max(self._seats[0].prepared_bytes.values()))
        if samples > notes.MOST_PIECES:
            raise ResourceError(
                f"A worker keeps at most {notes.MOST_PIECES} samples, not {samples} ({size})."
            )

    def _shares(self, job: str, samples: int) -> list[int]:
        """Odd samples go round the groups in turn, so that small calls use what each has prepared."""
        each, odd = divmod(samples, self._workers)
        first, self._turns[job] = self._turns[job], (self._turns[job] + odd) % self._workers
        return [each + ((worker - first) % self._workers < odd) for worker in range(self._workers)]

    def _own(self, sizes: list[int]) -> int:
        return sum(sizes[worker] for worker in self._groups)

    def _samples_done(self) -> float:
        return sum(group.samples_done() for group in self._groups.values())

    def _spread(
        self, sizes: list[int], inputs: Sequence[Tensor], work: Callable[[Group], Share]
    ) -> list[Share]:
        if self._process != os.getpid():
            self._begin()
            self._start_refills()
        for group in self._groups.values():
            group.start_counting()
        groups = [group for worker, group in self._groups.items() if sizes[worker]]
        if self._ranks:
            return self._ranks.together(
                str(sizes), inputs, lambda: work(groups[0]) if groups else (None, Run())
            )
        if len(groups) == 1:
            return [work(groups[0])]
        with ThreadPoolExecutor(len(groups), "secinfer-group") as pool:
            futures = [pool.submit(_as_guest, invitation(), work, group) for group in groups]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                for group in groups:
                    group.interrupt()
                raise
        return [future.result() for future in futures]


def _as_guest(profiled: AbstractContextManager[None], work: Callable[[Group], Share], group: Group) -> Share:
    with profiled:
        return work(group)


def _release(resources: ExitStack, process: int) -> None:
    if os.getpid() == process:
        resources.close()


def patiently(attempt: Callable[[], Outcome], deadline: float) -> Outcome:
    while True:
        try:
            return attempt()
        except LinkError as error:
            if not isinstance(error.__cause__, Unreachable) or time.monotonic() + RETRY_SECONDS > deadline:
                raise
            time.sleep(RETRY_SECONDS)
