"""A server's side of one conversation, which ends alone when anything in it goes wrong.

No server takes another's word for anything. Each hears a request from the client itself, uses up the named
material on its own disk, and goes on only if every other server has heard the very same request.
"""

import hashlib
import logging
import secrets
import threading
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch

from secinfer.backends.base import CLIENT, Server
from secinfer.display.units import format_bytes
from secinfer.errors import LinkError, ProtocolAbort, ResourceError, SecinferError
from secinfer.net.meter import Meter, Tally
from secinfer.net.watch import Farewell, Watch
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Weights
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.notes import (
    Describe,
    Done,
    Ending,
    Hello,
    Infer,
    Note,
    Prepare,
    Rest,
    Start,
    Started,
    Vote,
)
from secinfer.runtime.cluster.seat import CONNECT_SECONDS, Seat, name_pieces
from secinfer.runtime.cluster.store import Store
from secinfer.runtime.timesheet import labels

log = logging.getLogger("secinfer")


class Service:
    """What all of a worker's conversations share."""

    def __init__(self, seat: Seat, held: Weights, threads: int) -> None:
        backend, plan = seat.backend, seat.model.plan
        self.seat, self.threads = seat, threads
        self.unsteady_steps = backend.unsteady_steps(plan)
        self.most_samples = backend.piece(plan)
        with torch.inference_mode():
            self.start = backend.server(plan, seat.name, held)
        self.calling: set[Attendant] = set()  # those in the middle of a call
        self.closing: LinkError | None = None  # what a new call is told, once the server is stopping

    def threads_for(self, attendant: "Attendant") -> int:
        """Clients share the cores evenly, however many calls each keeps open."""
        clients = [other.client for other in list(self.calling)]
        return max(1, self.threads // (len(set(clients)) * clients.count(attendant.client)))


class Attendant(threading.Thread):
    _client = CLIENT

    def __init__(self, service: Service, hello: Hello) -> None:
        self._service, self._seat, self._hello = service, service.seat, hello
        name, servers = service.seat.name, service.seat.model.backend.servers
        super().__init__(name=f"secinfer-{name}", daemon=True)
        self._servers, self._others = servers, [server for server in servers if server != name]
        self._label = f"{name}, with {hello.client} in conversation {hello.conversation[:4].hex()}"
        self.client = hello.client
        self._store = Store(self._seat.material() / hello.client, name)
        self.watch = Watch(name, self._seat.cluster.limits.silence_seconds)

    @property
    def in_call(self) -> bool:
        return self in self._service.calling

    def peer_for(self, caller: str) -> str:
        """To a backend, whichever client it talks to is `CLIENT`."""
        return self._client if caller == self._hello.client else caller

    def run(self) -> None:
        try:
            with torch.inference_mode():
                self._converse()
        except BaseException as error:
            self._end(self.watch.cause(error))
        finally:
            self._service.calling.discard(self)
            # The first failure holds frames, and so tensors.
            self.watch.failure = LinkError("the conversation is over")

    def _converse(self) -> None:
        """It ends only by an exception: the client's farewell is one too."""
        watch, service = self.watch, self._service
        watch.await_peers([self._client], CONNECT_SECONDS)
        while self._hello.save is None:
            notes.decode(self._client, watch.hear(self._client), Describe)
            for content in self._seat.model.manifest_bytes, self._seat.model.plan_bytes:
                watch.links.send(self._client, torch.frombuffer(bytearray(content), dtype=torch.uint8))

        limit_own_threads(threads := service.threads)
        role = self._begin(notes.decode(self._client, watch.hear(self._client), Start))
        while True:
            request: Note = notes.decode(self._client, watch.hear(self._client), Infer | Prepare | Rest)
            if isinstance(request, Rest):
                service.calling.discard(self)
                continue
            if service.closing and not self.in_call:
                raise LinkError(str(service.closing))
            service.calling.add(self)
            if threads != (share := service.threads_for(self)):
                limit_own_threads(threads := share)
            watch.expect_data(self._client, self._seat.cluster.limits.first_data_seconds)
            match request:
                case Infer():
                    self._infer(role, request)
                case Prepare():
                    self._prepare(role, request)

    def _begin(self, start: Start) -> Server:
        """Agree with the client on what is stored, call the earlier servers, and await the later ones."""
        self._store.sweep()
        unused = set(self._store.unused())
        self._store.discard(unused.difference(start.pieces))
        earlier = self._servers[: self._servers.index(self._seat.name)]
        self._seat.call(self.watch, earlier, self._hello.client, self._hello.conversation)
        self.watch.await_peers(self._others, CONNECT_SECONDS + 1)  # so that the caller's reason comes first
        self.watch.tell([self._client], notes.encode(Started([x for x in start.pieces if x not in unused])))
        role = self._role(start)
        self.watch.links.take_meter()
        log.info("%s: started", self._label)
        return role

    def _role(self, start: Start) -> Server:
        return self._service.start(self.watch.links)

    def _infer(self, role: Server, request: Infer) -> None:
        self._require_size(request.samples, stored=bool(request.pieces))
        if request.pieces and not len(set(request.pieces)) == len(request.pieces) == request.samples:
            raise ProtocolAbort("the client did not name one piece of material for each sample")
        self._agree(request, self._others)
        with (
            self._seat.working(self.client, request.samples, stored=bool(request.pieces)),
            self._store.using(request.pieces, len(request.pieces)) as found,
        ):
            if len(found) < len(request.pieces):
                raise notes.MissingMaterial(f"{self._seat.name} lacks the material that was asked for")
            with self._timed():
                role.infer(request.samples, list(found.values()))
        self._answer(counted=request.last)
        log.debug("%s: ran %d sample(s), %d prepared", self._label, request.samples, len(found))

    def _prepare(self, role: Server, request: Prepare) -> None:
        self._require_size(request.samples, stored=True)
        name, planned = self._seat.name, max(request.samples, request.planned)
        count = self._store.count() + planned
        each, most = (
            self._seat.prepared_bytes.get(name, 0),
            self._seat.cluster.limits.material_gb_per_client * 1e9,
        )
        if count > notes.MOST_PIECES or count * each > most:
            raise ResourceError(
                f"{name} keeps at most {notes.MOST_PIECES} samples or {format_bytes(int(most))} for a "
                f"client, and {count} samples would take {format_bytes(count * each)}"
            )
        self._store.require_space(planned * each)
        pieces = name_pieces(request, self._agree(request, [*self._others, self._client]))
        with self._seat.working(self.client, request.samples, stored=True), self._store.making(pieces):
            with self._timed():
                materials = role.prepare(request.samples)
            self._store.put(pieces, materials)
        self._answer(counted=True)
        log.debug("%s: prepared %d sample(s)", self._label, request.samples)

    def _require_size(self, samples: int, *, stored: bool) -> None:
        most = self._service.most_samples
        if samples > (most := self._seat.most_prepared(most) if stored else most):
            raise ProtocolAbort(f"the client asked for {samples} samples at once, and the limit is {most}")

    def _agree(self, request: Note, listeners: Sequence[str]) -> list[Vote]:
        """Every server's vote, once all are for this request."""
        own = Vote(hashlib.sha256(notes.encode(request)).digest(), secrets.token_bytes(notes.NONCE_BYTES))
        self.watch.tell(listeners, notes.encode(own))
        votes = {server: notes.decode(server, self.watch.hear(server), Vote) for server in self._others}
        if others := [server for server, vote in votes.items() if vote.request != own.request]:
            raise ProtocolAbort(f"{' and '.join(others)} heard another request from the client")
        return [votes.get(server, own) for server in self._servers]

    def _timed(self) -> AbstractContextManager[None]:
        return self.watch.links.timed(labels(self._seat.model.plan))

    def _withholds(self, tally: Tally) -> bool:
        return bool(tally.offline_bytes) and tally.step in self._service.unsteady_steps

    def _answer(self, *, counted: bool) -> None:
        done = Done.of(self.watch.links.take_meter() if counted else Meter(), self._withholds)
        self.watch.tell([self._client], notes.encode(done))

    def _end(self, cause: BaseException) -> None:
        ending = Ending.of(self._seat.name, cause)
        self.watch.close(notes.encode(ending))
        if ending.kind == "left" or cause is self._service.closing:
            log.info("%s: ended", self._label)
        elif isinstance(cause, SecinferError):
            log.warning("%s: %s", self._label, ending.error() if isinstance(cause, Farewell) else cause)
        else:  # any other error's message may quote a share
            frames = "".join(traceback.format_tb(cause.__traceback__))
            log.error("%s: %s\n%s", self._label, type(cause).__name__, frames)
