"""The client's side of a conversation with one worker of each server."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Client, Material
from secinfer.backends.pieces import even_pieces
from secinfer.errors import FormatError, LinkError, ProtocolAbort, SecinferError
from secinfer.net.meter import Meter
from secinfer.net.watch import Farewell, Watch
from secinfer.plan.program import Result, Weights
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.notes import (
    Describe,
    Done,
    Ending,
    Infer,
    Note,
    Prepare,
    Rest,
    Start,
    Started,
    Vote,
    Welcome,
)
from secinfer.runtime.cluster.seat import Seat, name_pieces
from secinfer.runtime.cluster.store import Store
from secinfer.runtime.cost import Run
from secinfer.runtime.failure import explain
from secinfer.runtime.gauge import Gauge
from secinfer.runtime.saved.model import PublicModel, read_manifest

AFTERWARDS = "The next call connects afresh."

Progress: TypeAlias = Callable[[int], object]
"""Hears of each part of a job, by its number of samples, once it is done."""

Heard = TypeVar("Heard")


class Conversation:
    """The client never says why it leaves, since that could depend on its secrets."""

    def __init__(self, seat: Seat, watch: Watch | None = None) -> None:
        self._seat, self._process, self.nonce = seat, os.getpid(), secrets.token_bytes(notes.NONCE_BYTES)
        self.watch = watch or Watch(CLIENT, seat.cluster.limits.silence_seconds)

    def open(self) -> Welcome:
        seat = self._seat
        welcomes = seat.call(self.watch, seat.cluster.servers, seat.name, self.nonce)
        if len({welcome.save for welcome in welcomes}) > 1:
            raise LinkError(
                f"{', '.join(seat.cluster.servers)} do not all serve the same plan from the same save. Each "
                "logs its model's digest as it starts"
            )
        return min(welcomes, key=lambda welcome: welcome.most_samples)

    def tell(self, note: Note) -> None:
        self.watch.tell(self._seat.cluster.servers, notes.encode(note))

    def hear(self, kind: type[Heard]) -> list[Heard]:
        return [notes.decode(name, self.watch.hear(name), kind) for name in self._seat.model.backend.servers]

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong within this ends the conversation, and comes out as its first cause."""
        try:
            yield
        except BaseException as error:
            cause = self.watch.cause(error)
            self.close()
            if not isinstance(cause, Exception):
                raise
            if isinstance(cause, Farewell):
                cause = Ending.of(CLIENT, cause).error()
            if isinstance(cause, SecinferError):
                kind = LinkError if isinstance(cause, LinkError) else type(cause)
                raise kind(f"{str(cause).rstrip('.')}. {AFTERWARDS}") from cause
            raise explain(self._seat.name, cause, AFTERWARDS) from cause

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked child leaves its parent's connections alone
            self.watch.close(notes.encode(self._ending()))

    def _ending(self) -> Ending:
        return Ending("left", f"{self._seat.name} left")


def fetch_model(seat: Seat) -> PublicModel:
    """The public model, from one server, under the digest that all of them give."""
    conversation, server = Conversation(seat), next(iter(seat.cluster.servers))
    with conversation.guarded():
        welcome = conversation.open()
        conversation.watch.tell([server], notes.encode(Describe()))
        manifest, plan = (
            conversation.watch.links.receive(server, [size], torch.uint8).numpy().tobytes()
            for size in (welcome.manifest_bytes, welcome.plan_bytes)
        )
        try:
            if read_manifest(manifest)[0] != welcome.save:  # before anything is built from it
                raise ProtocolAbort(f"{server} sent another model than the one that the servers named")
            model = PublicModel(manifest, plan)
        except FormatError as error:
            raise FormatError(f"The model that {server} sent cannot be loaded: {error}") from error
    conversation.close()
    return model


class Group:
    """It connects when first needed, and again after any failure. One thread uses it at a time."""

    _conversation: Conversation
    _client: Client
    _most_samples: int

    def __init__(self, seat: Seat, held: Weights, progress: Progress | None = None) -> None:
        self.seat, self._held, self._progress = seat, held, progress or (lambda samples: None)
        self.store = Store(seat.material(), seat.name)
        self._begun = False
        self._gauge, self._finished, self._metered = Gauge(), 0, 0

    def connect(self) -> None:
        """A conversation whose heartbeats are late may have ended elsewhere, so it is replaced too."""
        if self._begun and self._conversation.watch.is_sound():
            return
        self.close()
        with (conversation := Conversation(self.seat)).guarded():
            self.settle(conversation)
            self._client = self.seat.backend.client(
                self.seat.model.plan, self._held, conversation.watch.links
            )
            conversation.watch.links.take_meter()

    def settle(self, conversation: Conversation, terms: bytes | None = None) -> None:
        """Open the conversation, and agree with the servers on what is stored."""
        self._conversation, self._begun = conversation, True
        self._most_samples = conversation.open().most_samples
        self.store.sweep()
        # Servers store a piece first. So one that is unused here, and missing there, is lost.
        unused = set(self.store.unused())
        conversation.tell(Start(self.store.known(), terms))
        for started in conversation.hear(Started):
            self.store.discard(unused.intersection(started.missing))

    def run(self, inputs: Sequence[Tensor]) -> tuple[Result, Run]:
        self.connect()
        began, results, meters, stored = time.perf_counter(), [], list[Meter](), True
        while len(inputs[0]):
            try:
                with self._conversation.guarded():
                    results.append(self._infer(inputs, meters, stored=stored))
            except LinkError as error:
                if not (stored and isinstance(error.__cause__, notes.MissingMaterial)):
                    raise
                stored = False
                self.connect()  # which also settles what the parties have in common
            else:
                self._progress(done := len(results[-1].out_of_range))
                self._finished += done
                inputs = [x[done:] for x in inputs]
        meters.append(self._conversation.watch.links.take_meter())
        self._rest()
        return Result.join(results), Run.measured(self.seat.model.plan, meters, time.perf_counter() - began)

    def prepare(self, samples: int) -> Run:
        sample_bytes = self.seat.prepared_bytes
        self.store.require_space(samples * sample_bytes.get(CLIENT, 0))
        self.connect()
        began, meters = time.perf_counter(), []
        with self._conversation.guarded():
            for size in even_pieces(samples, self.seat.most_prepared(self._most_samples)):
                meters += self._prepare(Prepare(size, samples, secrets.token_bytes(notes.NONCE_BYTES)))
                self._progress(size)
                self._gauge.reset()
                self._finished = self._metered = self._finished + size
                samples -= size
        self._rest()
        stored = self.store.count() * max(sample_bytes.values())
        return Run.of_preparing(self.seat.model.plan, meters, time.perf_counter() - began, stored)

    def samples_done(self) -> float:
        """Of the call in progress. Within a piece, it knows only how far the client itself has come."""
        return max(self._finished, self._metered + self._gauge.samples_done())

    def start_counting(self) -> None:
        self._gauge.reset()
        self._finished = self._metered = 0

    def interrupt(self) -> None:
        """Make the call in progress fail. Any thread may do this."""
        if self._begun:
            self._conversation.watch.fail(LinkError("the call was interrupted"))

    def close(self) -> None:
        if self._begun:
            self._conversation.close()

    @contextmanager
    def next_piece(
        self, left: int, meters: list[Meter], *, stored: bool
    ) -> Iterator[tuple[int, list[Material]]]:
        """Within this, the servers run some of those samples. It gives how many, and any material."""
        stored = stored and any(self.store.unused())
        most = even_pieces(left, self.seat.most_prepared(self._most_samples))[0] if stored else 0
        with self.store.using(self.store.unused(), most) as found:
            size = len(found) or even_pieces(left, self._most_samples)[0]
            self._conversation.tell(Infer(size, list(found), last=size == left))
            with self.seat.working(CLIENT, size, stored=bool(found)):
                yield size, list(found.values())
            meters += self._hear_meters()

    def _infer(self, inputs: Sequence[Tensor], meters: list[Meter], *, stored: bool) -> Result:
        with self.next_piece(len(inputs[0]), meters, stored=stored) as (size, prepared), self._timed():
            return self._client.infer([x[:size] for x in inputs], prepared)

    def _prepare(self, request: Prepare) -> list[Meter]:
        conversation = self._conversation
        conversation.tell(request)
        pieces = name_pieces(request, conversation.hear(Vote))
        with self.seat.working(CLIENT, request.samples, stored=True), self.store.making(pieces):
            with self._timed():
                materials = self._client.prepare(request.samples)
            meters = self._hear_meters()
            self.store.put(pieces, materials)
        return [*meters, conversation.watch.links.take_meter()]

    def _timed(self) -> AbstractContextManager[None]:
        return self._gauge.timed(self._conversation.watch.links, self.seat.model.plan)

    def _hear_meters(self) -> list[Meter]:
        model = self.seat.model
        answers = zip(model.backend.servers, self._conversation.hear(Done), strict=True)
        return [done.meter(server, model.plan) for server, done in answers]

    def _rest(self) -> None:
        with suppress(SecinferError):  # the work is done, and the next call will connect afresh
            self._conversation.tell(Rest())
