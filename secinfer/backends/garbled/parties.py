"""The protocol over links. The client is the garbler, the input's owner and the result's owner."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Client, Server
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import Decoder, Encoder
from secinfer.backends.garbled.tables import IncomingTables, OutgoingTables, StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.generator import fresh_seed
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.plan.program import Linear, Result, Weights

EVALUATOR = "server0"


class GarbledClient(Client):
    def __init__(self, circuit: Circuit, weights: Weights, links: Links) -> None:
        self._circuit, self._weights, self._links = circuit, weights, links
        self._network = Network(circuit, weights)
        self._prepared: deque[tuple[Encoder, Decoder]] = deque()
        for step, convolution in self._network.convolutions.items():
            links.send(EVALUATOR, weights[step.weight].to(convolution.ring).contiguous(), offline=True)

    def prepare(self, samples: int) -> None:
        for _ in range(samples):
            garbling, tables = self._draw(), StoredTables.empty(self._circuit)
            self._prepared.append((garbling.encoder, garbling.garble(tables)))
            self._links.send(EVALUATOR, garbling.key, offline=True)
            self._links.send(EVALUATOR, tables.data.cpu(), offline=True)

    def infer(self, inputs: Sequence[Tensor]) -> Result:
        samples = list(zip(*inputs, strict=True))
        ready = [self._prepared.popleft() for _ in range(min(len(samples), len(self._prepared)))]
        fresh = [self._draw() for _ in samples[len(ready) :]]
        encoders = [encoder for encoder, _ in ready] + [garbling.encoder for garbling in fresh]
        labels = [encoder.encode(sample) for encoder, sample in zip(encoders, samples, strict=True)]
        self._links.send(EVALUATOR, torch.stack(labels))

        decoders = [decoder for _, decoder in ready]
        stream = OutgoingTables(self._links, EVALUATOR, self._circuit.device)
        for garbling in fresh:
            self._links.send(EVALUATOR, garbling.key, offline=True)
            decoders.append(garbling.garble(stream))
        stream.finish()

        shape = (len(samples), self._circuit.output_wires, 2)
        outputs = self._links.receive(EVALUATOR, shape, torch.int64)
        return Result.join([decoder.decode(y) for decoder, y in zip(decoders, outputs, strict=True)])

    def _draw(self) -> Garbling:
        return Garbling(self._network, self._weights, fresh_seed())


class GarbledServer(Server):
    def __init__(self, circuit: Circuit, links: Links) -> None:
        weights = {
            step.weight: links.receive(CLIENT, step.geometry.weight_shape, form.ring)
            for step, form in zip(circuit.plan.steps, circuit.forms, strict=True)
            if isinstance(step, Linear)
        }
        self._circuit, self._network, self._links = circuit, Network(circuit, weights), links
        self._prepared: deque[tuple[Evaluation, StoredTables]] = deque()

    def prepare(self, samples: int) -> None:
        for _ in range(samples):
            evaluation = self._next_circuit()
            tables = self._links.receive(CLIENT, [self._circuit.table_bytes], torch.uint8)
            self._prepared.append((evaluation, StoredTables(tables.to(self._circuit.device))))

    def infer(self, samples: int) -> None:
        inputs = self._links.receive(CLIENT, (samples, self._circuit.input_wires, 2), torch.int64)
        self._links.send(CLIENT, torch.stack([self._evaluate(labels) for labels in inputs]))

    def _evaluate(self, labels: Tensor) -> Tensor:
        if self._prepared:
            evaluation, tables = self._prepared.popleft()
            return evaluation.outputs(labels, tables)
        return self._next_circuit().outputs(labels, IncomingTables(self._links, CLIENT, self._circuit.device))

    def _next_circuit(self) -> Evaluation:
        return Evaluation(self._network, self._links.receive(CLIENT, [SEED_BYTES], torch.uint8))
