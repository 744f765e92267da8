"""An owner's side of a job: it supplies its parts of the input, gets the result, or both."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

import torch
from torch import Tensor

from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.joint import GARBLER, JointInputOwner, receive_result
from secinfer.backends.garbled.owners import bits_of
from secinfer.backends.garbled.parties import EVALUATOR
from secinfer.errors import LinkError, ProtocolAbort, SecinferError
from secinfer.net.links import PeerLost
from secinfer.plan.program import Result
from secinfer.runtime.cluster import notes
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.group import Conversation, Progress, fetch_model
from secinfer.runtime.cluster.notes import Done, Ending, Finished, Infer, Join, Meet, Rest
from secinfer.runtime.cluster.owners.terms import Terms
from secinfer.runtime.cluster.remote import patiently
from secinfer.runtime.cluster.seat import Seat
from secinfer.runtime.cost import Run


class _Job(Conversation):
    """A server may hear an owner leave before it hears the cause, and tells the others only what came first.

    So an owner passes on what its watch has found. That is never the outcome of its own work on secrets.
    """

    def _ending(self) -> Ending:
        return Ending.of(self._seat.name, self.watch.failure) if self.watch.failure else super()._ending()


class Owner:
    """It holds its key and the public model, which it takes from the evaluator under the published digest."""

    def __init__(self, cluster: Cluster, name: str, wait: float, progress: Progress | None) -> None:
        identity, self._wait, self._progress = cluster.identity(name, server=False), wait, progress
        asking = Seat(cluster, identity, secrets.randbelow(cluster.workers), None)
        self.model = model = patiently(partial(fetch_model, asking), time.monotonic() + wait)
        self._seats = [Seat(cluster, identity, worker, model) for worker in range(cluster.workers)]
        self._terms, self.name = Terms(cluster, model), name
        self.parts, self.gets_result = self._terms.parts[name], cluster.owners[name].result
        backend = model.backend
        assert isinstance(backend, Garbled)

        @lru_cache(maxsize=1)
        def circuit(choice: bytes) -> Circuit:
            return backend.circuit(model.plan, torch.tensor([*choice], dtype=torch.uint8))

        self._circuit = circuit

    def take_part(self, job: str, integers: Sequence[Tensor]) -> tuple[Result | None, Run]:
        """`integers` has a [samples, size] tensor for each of this owner's parts."""
        samples = len(integers[0]) if integers else None
        name = hashlib.sha256(job.encode()).digest()[: notes.NONCE_BYTES]
        seat = self._seats[int.from_bytes(name) % len(self._seats)]
        conversation = patiently(partial(self._call_garbler, seat, name), time.monotonic() + self._wait)
        watch = conversation.watch
        with conversation.guarded():
            watch.tell([GARBLER], notes.encode(Join(self._terms.digest, samples)))
            meet = notes.decode(GARBLER, watch.hear(GARBLER), Meet)
            if samples not in (None, meet.samples):
                raise ProtocolAbort(f"{GARBLER} announced {meet.samples} samples in place of {samples}")
            began = time.perf_counter()
            try:
                seat.call(watch, [EVALUATOR], GARBLER, meet.conversation)
            except LinkError as error:  # if the job has just failed, the garbler is about to say why
                raise PeerLost(str(error)) from error
            results = self._run(conversation, meet, integers)
            reports = notes.decode(GARBLER, watch.hear(GARBLER), Finished).reports
            if reports.keys() != {GARBLER, EVALUATOR, *self._terms.parts}:
                raise ProtocolAbort(f"{GARBLER} reported on other parties than the job's")
            meters = [done.meter(party, self.model.plan) for party, done in reports.items()]
            run = Run.measured(self.model.plan, meters, time.perf_counter() - began)
            with suppress(SecinferError):  # the job is done, and this waits for the garbler's farewell
                watch.tell([GARBLER], notes.encode(Rest()))
                watch.hear(GARBLER)
        conversation.close()
        return Result.join(results) if results else None, run

    def _call_garbler(self, seat: Seat, job: bytes) -> Conversation:
        conversation = _Job(seat)
        with conversation.guarded():
            seat.call(conversation.watch, [GARBLER], GARBLER, job)
        return conversation

    def _run(self, conversation: Conversation, meet: Meet, integers: Sequence[Tensor]) -> list[Result]:
        watch, plan, supply = conversation.watch, self.model.plan, self._terms.roles.supplies.get(self.name)
        supplier = JointInputOwner(watch.links, trusts_garbler=supply.trusts_garbler) if supply else None
        results, done, most = [], 0, self.model.backend.piece(plan)
        while done < meet.samples:
            size = notes.decode(GARBLER, watch.hear(GARBLER), Infer).samples
            if size > min(most, meet.samples - done):
                raise ProtocolAbort(f"{GARBLER} asked for {size} samples at once, which is too many")
            if supplier:
                bits = [
                    bits_of(x[done : done + size], plan.inputs[part.argument].bits)
                    for x, part in zip(integers, self.parts, strict=True)
                ]
                supplier.supply(torch.cat(bits, dim=1))
            if self.gets_result:
                results.append(receive_result(self._circuit(meet.choice), watch.links, size))
            watch.tell([GARBLER], notes.encode(Done.of_bytes(watch.links.meter)))
            done += size
            if self._progress:
                self._progress(size)
        return results
