"""Runs plans on a backend, with the client in the calling thread and the servers on this machine."""

import itertools
import os
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias, TypeVar

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Backend, Client, Material
from secinfer.backends.pieces import even_pieces, largest_piece
from secinfer.display.progress import progress
from secinfer.net.links import Links
from secinfer.net.shaping import Network, shape
from secinfer.ops.locks import ProcessLock
from secinfer.ops.threads import own_threads
from secinfer.plan.program import Plan, Result, Weights
from secinfer.runtime.cost import Preparation, Run
from secinfer.runtime.failure import explain
from secinfer.runtime.gauge import Gauge, slowest
from secinfer.runtime.machine import require_memory, threads_for_each, total_memory
from secinfer.runtime.processes import ProcessServers
from secinfer.runtime.serve import Drop, Infer, Install, Prepare, take
from secinfer.runtime.servers import Servers
from secinfer.runtime.threads import ThreadServers

Launch: TypeAlias = Literal["threads", "processes"]
LAUNCHES: dict[Launch, Callable[[Backend], Servers]] = {"threads": ThreadServers, "processes": ProcessServers}

Deal: TypeAlias = Callable[[Plan, Weights], dict[str, Weights]]

Outcome = TypeVar("Outcome")


class Session:
    """Servers start when first needed, and again after a failure, a fork or `close`.

    They end with `close`, with this object, or with the interpreter. Calls from several threads take turns.
    `deal` takes the place of the backend's own, for weights that have been dealt already.
    """

    def __init__(
        self,
        backend: Backend,
        launch: Launch = "threads",
        network: Network | None = None,
        deal: Deal | None = None,
    ) -> None:
        if launch not in LAUNCHES:
            raise ValueError(f"launch must be {' or '.join(map(repr, LAUNCHES))}, not {launch!r}")
        if not isinstance(network, Network | None):
            raise TypeError(f"network must be secinfer.Network(rtt_ms=..., mbit=...), not {network!r}.")
        self.backend = backend
        self._deal = deal or backend.deal
        self.launch = launch
        self.network = network
        self._memory = total_memory()
        self._lock = ProcessLock()
        self._running: _Running | None = None
        _SESSIONS.add(self)

    def run(self, plan: Plan, weights: Weights, inputs: Sequence[Tensor]) -> tuple[Result, Run]:
        """Run a batch: a [samples, size] integer tensor for each input. Start-up is not part of the cost."""
        samples = len(inputs[0])
        if not samples:
            outputs = [torch.zeros(0, plan.steps[output].size, dtype=torch.int64) for output in plan.outputs]
            return Result(outputs, torch.zeros(0, dtype=torch.bool)), Run()
        job = f"running {largest_piece(samples, self.backend.piece(plan))} sample(s) at once"
        self._require(plan, lambda backend, plan: backend.peak_memory(plan, samples), job)
        with self._lock():
            return self._attempt(lambda running: running.run(plan, weights, inputs))

    def prepare(self, plan: Plan, weights: Weights, samples: int) -> Preparation:
        """Do the offline phase for that many more samples. It is lost whenever the servers stop."""
        sample_bytes, job = self.backend.prepared_bytes(plan), f"preparing {samples} sample(s)"
        in_transit = self.launch == "processes"  # both ends of a link hold a sample as it passes

        def needed(backend: Backend, plan: Plan) -> int:
            passing = in_transit * sum(backend.prepared_bytes(plan).values())
            return backend.peak_memory(plan, samples, prepared=True) + passing

        with self._lock():
            stored = sum(running.stored_bytes().total() for s in list(_SESSIONS) if (running := s._running))
            self._require(plan, lambda backend, plan: stored + needed(backend, plan), job)
            if (left := self.backend.device_memory()) is not None:
                require_memory(needed(self.backend, plan), left, f"{job} on the GPU")
            return self._attempt(lambda running: running.prepare(plan, weights, samples, sample_bytes))

    def drop(self, plan: Plan) -> None:
        """Have every party forget a plan and its weights."""
        with self._lock():
            if self._running and plan in self._running.installed:
                self._attempt(lambda running: running.drop(plan))

    def close(self) -> None:
        with self._lock():
            self._stop()

    def _require(self, plan: Plan, needed: Callable[[Backend, Plan], int], job: str) -> None:
        if (size := needed(self.backend, plan)) > self._memory:
            advice = self.backend.advice(plan, lambda *other: needed(*other) <= self._memory)
            require_memory(size, self._memory, job, advice)

    def _attempt(self, work: Callable[["_Running"], Outcome]) -> Outcome:
        """Do some work with running servers. Whatever goes wrong, none of them survives it."""
        if self._running and self._running.busy:  # a second Ctrl-C cut short the cleaning up
            self._stop()
        fresh = self._running is None
        running = self._running = self._running or _Running(
            self.backend, self.launch, self.network, self._deal
        )
        try:
            running.busy = True
            if fresh:
                with progress("Starting the parties"):
                    running.servers.start()
            with own_threads(threads_for_each(self.backend)) if self.backend.busy_client else nullcontext():
                outcome = work(running)
            running.busy = False
            return outcome
        except Exception as error:
            failure = running.servers.fail(explain(CLIENT, error))
        finally:
            if running.busy:
                self._stop()
        raise failure

    def _stop(self) -> None:
        if self._running:
            self._running.busy = True
            self._running.servers.stop()
            self._running.finalizer.detach()
            self._running = None

    def _leave_to_parent(self) -> None:
        if self._running:
            self._running.finalizer.detach()
            self._running.servers.release()
            self._running = None


@dataclass
class _Stock:
    """The client's material for a plan, and what each party stores for one sample."""

    sample_bytes: dict[str, int] = field(default_factory=dict)
    materials: deque[Material] = field(default_factory=deque)


class _Running:
    """One set of servers, and the client's side of each plan that they hold."""

    def __init__(self, backend: Backend, launch: Launch, network: Network | None, deal: Deal) -> None:
        self._backend, self._network, self._deal = backend, network, deal
        self._keys = itertools.count()
        self.servers = LAUNCHES[launch](backend)
        self.finalizer = weakref.finalize(self, self.servers.stop)
        self.installed: dict[Plan, tuple[int, Client, Links]] = {}
        self._stocks: dict[Plan, _Stock] = {}
        self._gauge = Gauge()
        self.busy = True  # whether the parties may be part of the way through something

    def install(self, plan: Plan, weights: Weights) -> tuple[int, Client, Links]:
        if plan not in self.installed:
            key = next(self._keys)
            held = self._deal(plan, weights)
            specs = {
                server: {
                    name: (list(x.shape), str(x.dtype).removeprefix("torch."))
                    for name, x in held[server].items()
                }
                for server in self._backend.servers
            }
            self.servers.tell(Install(key, plan, specs, asdict(self._network) if self._network else None))
            for server in self._backend.servers:
                for x in held.pop(server).values():
                    self.servers.links.send(server, x)
            links = shape(self.servers.links, self._network)
            self.installed[plan] = key, self._backend.client(plan, held[CLIENT], links), links
            self._stocks[plan] = _Stock()
            self.servers.answers()
            links.take_meter()
        return self.installed[plan]

    def run(self, plan: Plan, weights: Weights, inputs: Sequence[Tensor]) -> tuple[Result, Run]:
        key, client, links = self.install(plan, weights)
        began = time.perf_counter()
        stock, samples, most = self._stocks[plan].materials, len(inputs[0]), self._backend.piece(plan)
        ready = min(len(stock), samples)
        results, meters, done = [], [], 0
        with progress("Running", samples, self._samples_done):
            for size in even_pieces(ready, most) + even_pieces(samples - ready, most):
                command = Infer(key, size, prepared=done < ready, last=done + size == samples)
                self.servers.tell(command)
                with self._gauge.timed(links, plan):
                    results.append(
                        client.infer([x[done : done + size] for x in inputs], take(stock, command))
                    )
                done += size
                # Waiting here bounds memory: a server that only sends cannot get more than a piece ahead.
                meters += self.servers.answers()
        meters.append(links.take_meter())
        return Result.join(results), Run.measured(plan, meters, time.perf_counter() - began)

    def prepare(
        self, plan: Plan, weights: Weights, samples: int, sample_bytes: dict[str, int]
    ) -> Preparation:
        key, client, links = self.install(plan, weights)
        began = time.perf_counter()
        self.servers.tell(Prepare(key, samples))
        self._stocks[plan].sample_bytes = sample_bytes
        with progress("Preparing", samples, self._samples_done):
            with self._gauge.timed(links, plan):
                self._stocks[plan].materials += client.prepare(samples)
            meters = [*self.servers.answers(), links.take_meter()]
        seconds, stored = time.perf_counter() - began, max(self.stored_bytes().values())
        return Preparation.of(Run.of_preparing(plan, meters, seconds, stored))

    def _samples_done(self) -> float:
        return slowest([self._gauge.samples_done(), *self.servers.samples_done()])

    def stored_bytes(self) -> Counter[str]:
        """The prepared material of each party."""
        stored = Counter[str]()
        for stock in self._stocks.values():
            stored.update({party: len(stock.materials) * size for party, size in stock.sample_bytes.items()})
        return stored

    def drop(self, plan: Plan) -> None:
        key, *_ = self.installed.pop(plan)
        del self._stocks[plan]
        self.servers.tell(Drop(key))
        self.servers.answers()


_SESSIONS: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    """A child that used its parent's servers would use their masks a second time."""
    for session in _SESSIONS:
        session._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
