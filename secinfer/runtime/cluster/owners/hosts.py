"""The garbler's and the evaluator's sides of a job.

The owners call the garbler, under the job's name. Once all are there, the garbler starts a conversation with
the evaluator, whose client it is, and tells the owners how to join that.
"""

import logging
import secrets
from collections.abc import Sequence

from secinfer.backends.base import CLIENT, Server
from secinfer.backends.garbled.backend import CHOICE
from secinfer.backends.garbled.joint import GARBLER, JointEvaluator, JointGarbler
from secinfer.backends.garbled.parties import EVALUATOR, GarbledServer
from secinfer.backends.garbled.walk import Network
from secinfer.errors import LinkError
from secinfer.net.meter import Meter
from secinfer.net.watch import PURPOSES
from secinfer.ops.threads import limit_own_threads
from secinfer.plan.program import Weights
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.attendant import Attendant, Service
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.group import Conversation, Group
from secinfer.runtime.cluster.host import Host
from secinfer.runtime.cluster.notes import Done, Finished, Hello, Infer, Join, Meet, Rest, Start
from secinfer.runtime.cluster.owners.terms import Terms
from secinfer.runtime.cluster.seat import CONNECT_SECONDS
from secinfer.runtime.saved.folder import SavedModel

log = logging.getLogger("secinfer")


def host_for(cluster: Cluster, name: str) -> type[Host]:
    if not cluster.owners:
        return Host
    return GarblerHost if name == GARBLER else EvaluatorHost


class EvaluatorHost(Host):
    """It serves ordinary clients too. An owner may ask for the public model, or join the garbler."""

    def _load(self, saved: SavedModel) -> Weights:
        self._terms = Terms(self._seat.cluster, saved.public)
        return super()._load(saved)

    def _callers(self) -> Sequence[str]:
        return [*super()._callers(), *self._seat.cluster.owners]

    def _is_client(self, hello: Hello) -> bool:
        return super()._is_client(hello) or (hello.caller in self._seat.cluster.owners and hello.save is None)

    def _attendant_for(self, hello: Hello) -> Attendant:
        if not self._is_client(hello) and hello.client != GARBLER:
            raise LinkError("an owner may join only the garbler's conversations")
        return super()._attendant_for(hello)

    def _attend(self, hello: Hello) -> Attendant:
        if hello.client == GARBLER:
            return _EvaluatorAttendant(self._service, hello, self._terms)
        return super()._attend(hello)


class GarblerHost(Host):
    def _load(self, saved: SavedModel) -> Weights:
        self._terms, self._held = Terms(self._seat.cluster, saved.public), saved.held(CLIENT)
        return self._held

    def _callers(self) -> Sequence[str]:
        return list(self._seat.cluster.owners)

    def _may_open(self, hello: Hello) -> bool:
        return hello.purpose == "control"

    def _attendant_for(self, hello: Hello) -> Attendant:
        """A job's name is free again as soon as all of its owners have come, or it has failed."""
        if hello.client != GARBLER:
            raise LinkError("it does not call about one of the garbler's jobs")
        earlier = self._attendants.get(key := (hello.client, hello.conversation))
        if isinstance(earlier, _Job) and not earlier.is_gathering:
            self._attendants[GARBLER, secrets.token_bytes(notes.NONCE_BYTES)] = self._attendants.pop(key)
        job = super()._attendant_for(hello)
        assert isinstance(job, _Job)
        job.admit(hello)
        return job

    def _attend(self, hello: Hello) -> Attendant:
        return _Job(self._service, hello, self._terms, self._held)


class _WithOwners(Attendant):
    _client = GARBLER

    def __init__(self, service: Service, hello: Hello, terms: Terms) -> None:
        super().__init__(service, hello)
        self._terms, self._owners = terms, list(terms.parts)

    def _network(self) -> Network:
        """The circuit with its weights, which the service has loaded once. Both sides walk the same."""
        role = self._service.start(self.watch.links)
        assert isinstance(role, GarbledServer)
        return role.network

    def _require_terms(self, party: str, digest: bytes) -> None:
        if digest != self._terms.digest:
            raise LinkError(
                f"the cluster files of {party} and {self._seat.name} differ in their owners: in the names, "
                "certificates or inputs, in who trusts the garbler, or in who gets the result"
            )


class _EvaluatorAttendant(_WithOwners):
    def _role(self, start: Start) -> Server:
        if start.terms is None:
            return GarbledServer(self._network(), self.watch.links, GARBLER)
        self._require_terms(GARBLER, start.terms)
        self.watch.await_peers(self._owners, CONNECT_SECONDS + 1)  # so that an owner's reason comes first
        return JointEvaluator(self._network(), self.watch.links, self._terms.roles)


class _Job(_WithOwners):
    def __init__(self, service: Service, hello: Hello, terms: Terms, held: Weights) -> None:
        super().__init__(service, hello, terms)
        self._held, self._connections = held, dict.fromkeys(self._owners, 0)
        self._label = f"{GARBLER}, in job {hello.conversation[:4].hex()}"

    @property
    def is_gathering(self) -> bool:
        return not self.watch.failure and min(self._connections.values()) < len(PURPOSES)

    def admit(self, hello: Hello) -> None:
        if self._connections[hello.caller] != PURPOSES.index(hello.purpose):
            raise LinkError("it is already waiting in a job of that name, or that job has just ended")
        self._connections[hello.caller] += 1

    def _converse(self) -> None:
        watch, service, owners = self.watch, self._service, self._owners
        watch.await_peers(owners, self._seat.cluster.limits.gather_seconds)
        left = samples = self._batch_size()
        service.calling.add(self)
        limit_own_threads(service.threads_for(self))

        evaluator, group = Conversation(self._seat, watch), Group(self._seat, self._held)
        group.settle(evaluator, self._terms.digest)
        choice = self._held[CHOICE].numpy().tobytes()
        watch.tell(owners, notes.encode(Meet(evaluator.nonce, samples, choice)))
        garbler = JointGarbler(self._network(), self._held, watch.links, self._terms.roles)
        meters, reports = list[Meter](), dict[str, Done]()
        while left:
            with group.next_piece(left, meters, stored=True) as (size, prepared):
                watch.tell(owners, notes.encode(Infer(size, [], last=size == left)))
                with self._timed():
                    garbler.infer(size, prepared)
            reports = {owner: notes.decode(owner, watch.hear(owner), Done) for owner in owners}
            left -= size

        # Any farewell ends the job for all, so nobody leaves until every owner has heard that it is done.
        for host, meter in (EVALUATOR, meters[-1]), (GARBLER, watch.links.take_meter()):
            reports[host] = Done.of_bytes(meter)  # a walk's time may depend on the weights
        watch.tell(owners, notes.encode(Finished(reports)))
        for owner in owners:
            notes.decode(owner, watch.hear(owner), Rest)
        watch.tell([EVALUATOR], notes.encode(Rest()))
        evaluator.close()
        log.info("%s: ran %d sample(s)", self._label, samples)

    def _batch_size(self) -> int:
        joins = {owner: notes.decode(owner, self.watch.hear(owner), Join) for owner in self._owners}
        for owner, join in joins.items():
            self._require_terms(owner, join.terms)
        sizes = {x: joins[x].samples or 0 for x in self._terms.roles.supplies}
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{owner} has {size} sample(s)" for owner, size in sizes.items())
            raise LinkError(f"the owners' batches differ: {listed}")
        return max(1, *sizes.values())
