"""A server's side of each plan operation."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from secinfer.backends.base import Material, Server
from secinfer.backends.mpc.formats import Form, Format, choose_formats, opened_bits, weight_specs
from secinfer.backends.mpc.layers import BIT, Adder, Convert, Larger, Release, RescaleLayer, Verdict
from secinfer.backends.mpc.linear import LinearSteps
from secinfer.backends.mpc.trio.party import Party, expand, receive_shares
from secinfer.backends.pipeline import Lane, Pipeline, split_among
from secinfer.crypto.parameters import DIGEST_BITS
from secinfer.net.links import Links
from secinfer.ops.devices import find_devices
from secinfer.ops.queue import open_queue
from secinfer.ops.ring import gather_terms
from secinfer.plan.program import Add, Argmax, Gather, Linear, Max, Plan, Rescale, Weights


class Shareholder:
    """What a server keeps for all its conversations."""

    def __init__(self, plan: Plan, name: str, held: Weights, devices: Sequence[str]) -> None:
        self.plan, self.devices = plan, devices
        self.formats = choose_formats(plan)
        self.last_uses = plan.last_uses()
        queues = {device: open_queue(device) for device in find_devices(devices)}
        self.linear = {device: LinearSteps(plan, self.formats, name, device) for device in queues}
        weights = expand(held, weight_specs(plan, self.formats), name, next(iter(queues)))
        for at, step in enumerate(plan.steps):
            shares = {weight: next(weights) for weight in step.weight_shapes()}
            for steps in self.linear.values():
                steps.install(at, shares)
        for queue in queues.values():
            queue.await_device()


class MpcServer(Server):
    """`adder_for` picks the circuit for a layer of so many elements."""

    def __init__(self, holder: Shareholder, adder_for: Callable[[int], Adder], links: Links) -> None:
        self.plan, self.adder_for = holder.plan, adder_for
        self.formats, self.last_uses, self.linear = holder.formats, holder.last_uses, holder.linear
        self._links, self._pipeline = links, Pipeline(links, holder.devices)

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        lanes = self._pipeline.lanes[:samples]
        parties = [Party(lane.links) for lane in lanes]
        specs = [((samples, step.size), self.formats[at].ring) for at, step in enumerate(self.plan.inputs)]
        inputs = split_among(list(receive_shares(specs, self._links)), len(lanes))
        batches = [_MiniBatch(self, *parts) for parts in zip(lanes, parties, inputs, strict=True)]
        parties[0].reveal(self._pipeline.run([batch.run for batch in batches]))


class _MiniBatch:
    """The shares of some samples. Each stays on the CPU or on the lane's device, wherever it was made."""

    def __init__(self, server: MpcServer, lane: Lane, party: Party, inputs: Sequence[Tensor]) -> None:
        self._server, self._plan, self._formats = server, server.plan, server.formats
        self._lane, self._party = lane, party
        self._shares = dict(enumerate(inputs))
        self._digest = torch.zeros(len(inputs[0]), dtype=torch.int64)

    def run(self) -> Tensor:
        for at in range(len(self._shares), len(self._plan.steps)):
            self._shares[at] = self._evaluate(at)
            for finished in self._server.last_uses[at]:
                del self._shares[finished]
        return self._release()

    def _evaluate(self, at: int) -> Tensor:
        step, wanted = self._plan.steps[at], self._formats[at]
        match step:
            case Linear() | Add() | Gather():
                queue = self._lane.queue
                sources = [queue.upload(self._shares[source]) for source in step.sources]
                return self._server.linear[queue.device].evaluate(at, sources)
            case Rescale():
                return self._rescale(step, wanted)
            case Max():
                bits = self._plan.steps[step.sources[0]].bits + 1
                largest = self._tournament(self._candidates(step, bits), bits)
                return self._convert(largest, Format(Form.MASKED, bits), wanted, step.low)
            case Argmax():
                return self._argmax(step, wanted)
        raise TypeError(f"{type(step).__name__} is not an operation on shares.")

    def _on_cpu(self, at: int) -> Tensor:
        return self._lane.download(self._shares[at])

    def _rescale(self, step: Rescale, wanted: Format) -> Tensor:
        (source,) = step.sources
        x, given = self._on_cpu(source), Format(self._formats[source].form, opened_bits(step))
        adder = self._server.adder_for(x.numel())
        y, *alarms = self._party.run(
            RescaleLayer(adder, given, wanted, step.shift, step.kept, step.width, step.rectify), x
        )
        if step.checked:
            self._digest = self._party.digest(alarms, self._digest)
        return y

    def _argmax(self, step: Argmax, wanted: Format) -> Tensor:
        """Labels ride below the values, where they break ties and follow the winner at no cost."""
        bits, below = self._plan.steps[step.sources[0]].bits + 1, step.bits + 1
        ring = Format(Form.MASKED, bits + below).ring
        labelled = self._party.add_public(self._candidates(step, bits).to(ring) << below, -step.labels)
        return self._convert(-self._tournament(labelled, bits + below), Format(Form.MASKED, below), wanted, 0)

    def _candidates(self, step: Max | Argmax, bits: int) -> Tensor:
        """[samples, ways, size], MASKED modulo 2^bits."""
        (source,) = step.sources
        given = Format(self._formats[source].form, bits)
        x = self._convert(self._on_cpu(source), given, Format(Form.MASKED, bits), 0)
        return gather_terms(x, step.index)

    def _tournament(self, candidates: Tensor, bits: int) -> Tensor:
        masked = Format(Form.MASKED, bits)
        while pairs := candidates.shape[1] // 2:
            a, b, odd = candidates.tensor_split((pairs, 2 * pairs), dim=1)
            layer = Larger(self._server.adder_for(a.numel()), masked, masked)
            (winners,) = self._party.run(layer, a.contiguous(), b.contiguous())
            candidates = torch.cat([winners, odd], dim=1) if odd.numel() else winners
        return candidates[:, 0]

    def _convert(self, x: Tensor, given: Format, wanted: Format, low: int) -> Tensor:
        if given.form is wanted.form and given.bits >= wanted.bits:
            return x.to(wanted.ring)
        return self._party.run(Convert(Adder.RIPPLE, given, wanted, low), x)[0]

    def _release(self) -> Tensor:
        """The outputs and the range bit, to reveal. An output is zeroed first if the bit says it is wrong."""
        guards: list[Tensor] = []
        if self._plan.checked:
            digest = Format(Form.SUM, DIGEST_BITS)
            guards = self._party.run(Verdict(Adder.PREFIX, digest, BIT), self._digest[:, None])
        released = []
        for output in self._plan.outputs:
            x, bits = self._on_cpu(output), self._plan.steps[output].bits
            given, wanted = Format(self._formats[output].form, bits), Format(Form.MASKED, bits)
            layer = Release(Adder.PREFIX, given, wanted, guarded=bool(guards))
            released += self._party.run(layer, x, *(guard.expand_as(x).contiguous() for guard in guards))
        return torch.cat([x.long() for x in released + guards], dim=1)
