"""The protocol when the garbler, the evaluator, the input's owners and the result's are separate parties.

This is Dash's section 4.5. For each piece of a batch:

1. An input owner takes the labels of its own wires by oblivious transfer, and passes them to the evaluator.
   One that trusts the garbler sends it the bits, and the garbler passes the labels.
2. The tables go from the garbler to the evaluator, unless they were prepared.
3. The result's owner gets the output labels' hashes from the garbler, and the labels from the evaluator.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.base import Material
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.owners import Decoder, choose_labels, decode_batch, surrender_batch
from secinfer.backends.garbled.parties import EVALUATOR, GarbledClient, GarbledServer
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.parameters import LABEL_BYTES, SEED_BYTES
from secinfer.crypto.transfer import Receiver, Sender
from secinfer.net.links import Links
from secinfer.plan.program import Plan, Result, Weights

GARBLER = "garbler"


class Supply(NamedTuple):
    """One owner's part of a circuit's input."""

    wires: Tensor
    trusts_garbler: bool


class Roles(NamedTuple):
    """Every input wire is in exactly one supply."""

    supplies: Mapping[str, Supply]
    result_owner: str


def wires_of(plan: Plan, argument: int, elements: Tensor) -> Tensor:
    """The input wires that carry those elements of one of the plan's inputs, the lowest bits first."""
    firsts = [0, *itertools.accumulate(step.bits * step.size for step in plan.inputs)]
    step = plan.inputs[argument]
    return (firsts[argument] + step.size * torch.arange(step.bits)[:, None] + elements).flatten()


class JointGarbler:
    def __init__(self, network: Network, weights: Weights, links: Links, roles: Roles) -> None:
        self._garbler, self._links, self._roles = GarbledClient(network, weights, links), links, roles
        self._senders = {
            owner: Sender.start(links, owner, checked=True)
            for owner, supply in roles.supplies.items()
            if not supply.trusts_garbler
        }

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        encoders, fresh = self._garbler.circuits(samples, prepared)
        (zeros, offsets), entrusted = surrender_batch(encoders), []
        for owner, (wires, trusts_garbler) in self._roles.supplies.items():
            own = zeros[:, wires]
            if trusts_garbler:
                bits = self._links.receive(owner, own.shape[:2], torch.uint8)
                entrusted.append(choose_labels(own, offsets, bits))
            else:
                self._senders[owner].send(own.flatten(0, 1), (own ^ offsets).flatten(0, 1))
        if entrusted:
            self._links.send(EVALUATOR, torch.cat(entrusted, dim=1))

        decoders = self._garbler.decoders(prepared, fresh)
        for part in [x.key for x in decoders], [x.fingerprints for x in decoders]:
            self._links.send(self._roles.result_owner, torch.stack(part))


class JointEvaluator(GarbledServer):
    def __init__(self, network: Network, links: Links, roles: Roles) -> None:
        super().__init__(network, links, GARBLER)
        self._result_owner, by_sender = roles.result_owner, dict[str, list[Tensor]]()
        for owner, (wires, trusts_garbler) in roles.supplies.items():
            by_sender.setdefault(GARBLER if trusts_garbler else owner, []).append(wires)
        self._wires = {sender: torch.cat(wires) for sender, wires in by_sender.items()}

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        inputs = torch.empty(samples, self._circuit.input_wires, 2, dtype=torch.int64)
        sizes = {sender: samples * len(wires) * LABEL_BYTES for sender, wires in self._wires.items()}
        for sender, labels in self._links.exchange({}, sizes).items():
            inputs[:, self._wires[sender]] = labels.view(torch.int64).view(samples, -1, 2)
        self._links.send(self._result_owner, self.outputs(inputs, prepared))


class JointInputOwner:
    """It sees one label of each of its own wires, or none at all if it trusts the garbler."""

    def __init__(self, links: Links, *, trusts_garbler: bool) -> None:
        self._links = links
        self._receiver = None if trusts_garbler else Receiver.start(links, GARBLER, checked=True)

    def supply(self, bits: Tensor) -> None:
        """[samples, wires] zeros and ones, as uint8."""
        if self._receiver:
            self._links.send(EVALUATOR, self._receiver.receive(bits.flatten()))
        else:
            self._links.send(GARBLER, bits)


def receive_result(circuit: Circuit, links: Links, samples: int) -> Result:
    """The result owner's side."""
    keys = links.receive(GARBLER, (samples, SEED_BYTES), torch.uint8)
    fingerprints = links.receive(GARBLER, (samples, 2, circuit.output_wires, 2), torch.int64)
    labels = links.receive(EVALUATOR, (samples, circuit.output_wires, 2), torch.int64)
    return decode_batch([Decoder(circuit, *own) for own in zip(keys, fingerprints, strict=True)], labels)
