"""One worker's place in a cluster: who it is, what it runs, and how it calls the servers."""

import hashlib
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from secinfer.backends.base import CLIENT
from secinfer.display.units import format_bytes
from secinfer.errors import LinkError, ResourceError
from secinfer.net.door import Finding, dial
from secinfer.net.identity import Identity
from secinfer.net.stream import Tasks
from secinfer.net.watch import LOST_SECONDS, PURPOSES, Watch, frame, read_frame
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.notes import Hello, Prepare, Refusal, Vote, Welcome
from secinfer.runtime.machine import total_memory
from secinfer.runtime.saved.model import PublicModel

CONNECT_SECONDS = LOST_SECONDS
GLANCE_SECONDS = 0.1  # between looks at a flag, while waiting on sockets

_STORED_BYTES_AT_ONCE = 1 << 28


class Unreachable(LinkError):
    """Nobody answers at a server's address, which may only be because it is still starting."""


class Seat:
    """`model` is None only for a client that has yet to ask the servers for it."""

    def __init__(
        self,
        cluster: Cluster,
        identity: Identity,
        worker: int,
        model: PublicModel | None,
        devices: Sequence[str] = ("cpu",),
    ) -> None:
        if not 0 <= worker < cluster.workers:
            raise cluster.mistake("workers", f"is {cluster.workers}, so there is no worker {worker}")
        if model:
            cluster.require_model(model)
            self.backend = model.backend.on(devices)
        self.cluster, self.identity, self.name, self.worker = cluster, identity, identity.name, worker
        self._model = model
        self._set_aside: list[tuple[str, int]] = []  # by client
        self._memory = total_memory()
        self._contexts = {
            server: identity.context([cluster.certificates[server]], server_side=False)
            for server in cluster.addresses
        }

    @property
    def model(self) -> PublicModel:
        assert self._model is not None
        return self._model

    @cached_property
    def prepared_bytes(self) -> dict[str, int]:
        return self.backend.prepared_bytes(self.model.plan)

    def most_prepared(self, most_samples: int) -> int:
        """The samples in one request that makes or uses material, which is all in memory meanwhile."""
        fitting = _STORED_BYTES_AT_ONCE // max(1, *self.prepared_bytes.values())
        return max(1, min(most_samples, fitting, notes.MOST_PIECES))

    @contextmanager
    def working(self, client: str, samples: int, *, stored: bool) -> Iterator[None]:
        """Set memory aside for one request, so that running out ends that one and not the whole process.

        A client's further requests get only half, so that one who stalls leaves room for the others.
        """
        role = self.name if self.name in self.cluster.servers else CLIENT
        size = self._estimate(samples) + (samples * self.prepared_bytes.get(role, 0) if stored else 0)
        self._set_aside.append((client, size))
        try:
            requests = list(self._set_aside)
            own = [size for owner, size in requests if owner == client]
            needed = sum(size for _, size in requests)
            if needed > self._memory or (len(own) > 1 and 2 * sum(own) > self._memory):
                raise ResourceError(
                    f"{self.name} needs about {format_bytes(needed)} for {samples} sample(s) and its other "
                    f"requests. It has {format_bytes(self._memory)}, and half of that for one client's"
                )
            yield
        finally:
            self._set_aside.remove((client, size))

    def _estimate(self, samples: int) -> int:
        """A server's part of the backend's estimate, without the weights, which all requests share."""
        working = self.backend.memory(self.model.plan, samples).working
        return max(1, max(working.values()) // len(self.backend.servers))

    def material(self) -> Path:
        """Material serves only under the sharing, the version and the worker that it was made with."""
        return (
            self.cluster.material(self.name) / f"{self.model.digest[:32]}-v{notes.VERSION}" / str(self.worker)
        )

    def call(self, watch: Watch, servers: Iterable[str], client: str, conversation: bytes) -> list[Welcome]:
        """Add both connections to each of those servers to the watch."""
        deadline, welcomes = time.monotonic() + CONNECT_SECONDS, list[Welcome]()
        with ExitStack() as unfinished:
            calls = {
                unfinished.enter_context(
                    closing(self._call(watch, server, client, conversation, welcomes))
                ): server
                for server in servers
            }
            tasks = Tasks(calls)
            while tasks.waiting:
                watch.check()
                if time.monotonic() > deadline:
                    silent = " and ".join(
                        self._where(name) for call, name in calls.items() if call in tasks.waiting
                    )
                    raise Unreachable(f"{silent} did not answer within {CONNECT_SECONDS:g} s")
                tasks.step(GLANCE_SECONDS)
        return welcomes

    def _call(
        self, watch: Watch, server: str, client: str, conversation: bytes, welcomes: list[Welcome]
    ) -> Finding[None]:
        cluster, model = self.cluster, self._model
        address = cluster.addresses[server][self.worker]
        plan, save = (model.plan_digest, model.digest) if model else (None, None)
        place = (self.name, server, self.worker, cluster.workers)
        for purpose in PURPOSES:
            hello = Hello(notes.VERSION, *place, plan, save, client, conversation, purpose)
            try:
                with ExitStack() as on_error:
                    stream = yield from dial(address, self._contexts[server], cluster.certificates[server])
                    on_error.callback(stream.close)
                    yield from stream.write(frame(notes.encode(hello)))
                    _, note = yield from read_frame(stream, notes.LONGEST_GREETING)
                    answer: Welcome | Refusal = notes.decode(server, note, Welcome | Refusal)
                    if isinstance(answer, Refusal):
                        raise LinkError(f"{server} refused {self.name}: {notes.printable(answer.reason)}")
                    watch.add(server, purpose, stream)
                    on_error.pop_all()
            except OSError as error:
                watch.check()
                raise self._explain(server, error) from error
            welcomes.append(answer)

    def _explain(self, server: str, error: OSError) -> LinkError:
        where, path = self._where(server), self.cluster.path
        if isinstance(error, ssl.SSLCertVerificationError):
            return LinkError(f"{where} did not present a valid certificate that {path} pins for it: {error}")
        if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
            return LinkError(
                f"{where} refused the certificate of {self.name}, which its cluster file must pin: {error}"
            )
        return Unreachable(f"{where} cannot be reached: {error}")

    def _where(self, server: str) -> str:
        return f"{server} at {self.cluster.addresses[server][self.worker]}"


def name_pieces(request: Prepare, votes: Sequence[Vote]) -> list[str]:
    """Every party's nonce goes in, so that no other can make it give two pieces one name."""
    nonces = request.nonce + b"".join(vote.nonce for vote in votes)
    return [hashlib.sha256(nonces + at.to_bytes(4)).hexdigest()[:32] for at in range(request.samples)]
