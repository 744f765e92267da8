"""One worker of a server: it answers the door, and gives each conversation a thread of its own."""

import logging
import socket
import time
from collections.abc import Sequence
from contextlib import closing

import torch

from secinfer.errors import LinkError, ProtocolAbort
from secinfer.net.door import Door, listen_at
from secinfer.net.stream import Stream, Task, Tasks
from secinfer.net.watch import frame, read_frame
from secinfer.plan.program import Weights
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.attendant import Attendant, Service
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.notes import Hello, Refusal, Versioned, Welcome
from secinfer.runtime.cluster.refusals import Refusals
from secinfer.runtime.cluster.seat import CONNECT_SECONDS, GLANCE_SECONDS, Seat
from secinfer.runtime.saved.folder import SavedModel

GRACE_SECONDS = 5.0  # for calls that are under way when the server is told to stop

log = logging.getLogger("secinfer")


class Host:
    """`threads` is by default this worker's share among all that the cluster file puts on its host."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        saved: SavedModel,
        *,
        worker: int = 0,
        devices: Sequence[str] = ("cpu",),
        threads: int | None = None,
    ) -> None:
        self._seat = seat = Seat(cluster, cluster.identity(name, server=True), worker, saved.public, devices)
        self.address = cluster.addresses[name][worker]
        neighbours = sum(
            x.host == self.address.host for workers in cluster.addresses.values() for x in workers
        )
        threads = threads or max(1, round(torch.get_num_threads() / neighbours))
        self._service = service = Service(seat, self._load(saved), threads)
        model = saved.public
        self._welcome = Welcome(
            model.digest, len(model.manifest_bytes), len(model.plan_bytes), service.most_samples
        )
        self._attendants: dict[tuple[str, bytes], Attendant] = {}
        self._stopping = False

    def listen(self) -> socket.socket:
        try:
            return listen_at(self.address)
        except OSError as error:
            raise LinkError(f"{self._seat.name} cannot listen at {self.address}: {error}.") from error

    def serve(self, listener: socket.socket) -> bool:
        """Serve until `stop`. False if some conversation's thread is still inside a kernel."""
        seat, tasks, refusals = self._seat, Tasks(), Refusals(self._seat.name)
        callers = {name: pem for name, pem in seat.cluster.certificates.items() if name != seat.name}
        with listener, closing(Door(seat.identity, callers, tasks, self._admit, refusals.add)) as door:
            tasks.advance(door.answer(listener))
            log.info("%s is serving model %s at %s", seat.name, seat.model.digest[:16], self.address)
            while not self._stopping:
                tasks.step(GLANCE_SECONDS)
                door.expire(CONNECT_SECONDS)
                refusals.expire()
                self._forget_ended()
        refusals.sum_up()
        return self._drain()

    def stop(self) -> None:
        """Any thread or signal handler may call this."""
        self._stopping = True

    def _load(self, saved: SavedModel) -> Weights:
        return saved.held(self._seat.name)

    def _callers(self) -> Sequence[str]:
        servers = self._seat.backend.servers
        return [*self._seat.cluster.clients, *servers[servers.index(self._seat.name) + 1 :]]

    def _is_client(self, hello: Hello) -> bool:
        return hello.caller in self._seat.cluster.clients

    def _may_open(self, hello: Hello) -> bool:
        return self._is_client(hello) and hello.purpose == "control"

    def _attend(self, hello: Hello) -> Attendant:
        return Attendant(self._service, hello)

    def _drain(self) -> bool:
        began, farewell = time.monotonic(), LinkError(f"{self._seat.name} is shutting down")
        self._service.closing = farewell
        while self._forget_ended() and (waited := time.monotonic() - began) < GRACE_SECONDS + 2:
            for attendant in self._attendants.values():
                if not attendant.in_call or waited > GRACE_SECONDS:
                    attendant.watch.fail(farewell)
            time.sleep(0.01)
        log.info("%s has stopped", self._seat.name)
        return not self._attendants

    def _forget_ended(self) -> int:
        self._attendants = {key: x for key, x in self._attendants.items() if x.is_alive()}
        return len(self._attendants)

    def _admit(self, caller: str, stream: Stream) -> Task:
        _, note = yield from read_frame(stream, notes.LONGEST_GREETING)
        try:
            hello = self._check(caller, note)
            attendant = self._attendant_for(hello)
        except (LinkError, ProtocolAbort) as refusal:
            yield from stream.write(frame(notes.encode(Refusal(str(refusal)))))
            raise ConnectionError(f"it is {caller}, but {notes.printable(str(refusal))}") from refusal
        yield from stream.write(frame(notes.encode(self._welcome)))
        attendant.watch.add(attendant.peer_for(caller), hello.purpose, stream)

    def _check(self, caller: str, note: bytes) -> Hello:
        seat, model = self._seat, self._seat.model
        if (version := notes.decode(caller, note, Versioned).version) != notes.VERSION:
            raise LinkError(f"it speaks protocol version {version}, and {seat.name} version {notes.VERSION}")
        hello = notes.decode(caller, note, Hello)
        if (hello.caller, hello.callee) != (caller, seat.name) or caller not in self._callers():
            raise LinkError(
                f"it calls {hello.callee[:64]} in the role of {hello.caller[:64]}, "
                f"but has reached {seat.name} with the certificate of {caller}"
            )
        if (hello.worker, hello.workers) != (seat.worker, seat.cluster.workers):
            raise LinkError(
                f"it is worker {hello.worker} of {hello.workers}, "
                f"and has reached worker {seat.worker} of {seat.cluster.workers}"
            )
        if self._is_client(hello) and hello.client != caller:
            raise LinkError("it speaks for another client")
        if not (self._is_client(hello) and hello.save is None):
            if hello.plan != model.plan_digest:
                raise LinkError(f"it has another plan than {seat.name}, whose model is {model.digest[:16]}")
            if hello.save != model.digest:
                raise LinkError(
                    f"its files come from another save than those of {seat.name}, whose model is "
                    f"{model.digest[:16]}. Each save shares the weights afresh, so all must use the same"
                )
        return hello

    def _attendant_for(self, hello: Hello) -> Attendant:
        """A client's control connection opens a conversation, and all others join one."""
        key, limits = (hello.client, hello.conversation), self._seat.cluster.limits
        if key not in self._attendants:
            if not self._may_open(hello):
                raise LinkError("its conversation has ended")
            if self._forget_ended() >= limits.conversations:
                raise LinkError(f"the limit of {limits.conversations} conversations has been reached")
            if (
                sum(client == hello.client for client, _ in self._attendants)
                >= limits.conversations_per_client
            ):
                raise LinkError(
                    f"it has its limit of {limits.conversations_per_client} conversations already"
                )
            try:
                self._attendants[key] = self._attend(hello)
                self._attendants[key].start()
            except RuntimeError as error:
                raise LinkError(f"{self._seat.name} cannot start another thread") from error
        return self._attendants[key]
