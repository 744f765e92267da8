"""The protocol over links. The client is the garbler, the input's owner and the result's owner."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Client, Material, Server
from secinfer.backends.garbled.circuit import wire_bytes
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import Decoder, Encoder, decode_batch, encode_batch
from secinfer.backends.garbled.tables import IncomingTables, OutgoingTables, StoredTables, Tables, bundles
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.generator import fresh_seed
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.net.meter import END
from secinfer.ops.devices import placed
from secinfer.plan.program import Result, Weights

EVALUATOR = "server0"


class GarbledClient(Client):
    def __init__(self, network: Network, weights: Weights, links: Links) -> None:
        self._circuit, self._network, self._weights, self._links = network.circuit, network, weights, links

    def prepare(self, samples: int) -> list[Material]:
        materials = []
        for _ in range(samples):
            self._links.sweep(1)
            garbling, tables = self._draw(), StoredTables.empty(self._circuit)
            self._links.send(
                EVALUATOR, garbling.key, offline=True
            )  # first, as a server drops a silent client
            decoder = garbling.garble(tables, self._links.enter)
            zeros, offset = garbling.encoder.surrender()
            materials.append(
                {"zeros": zeros, "offset": offset, "key": garbling.key, "fingerprints": decoder.fingerprints}
            )
            self._links.enter(END)
            self._links.send(EVALUATOR, tables.data.cpu(), offline=True)
            self._links.meter.itemize(self._circuit.step_bytes.items(), offline=True)
        return materials

    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        samples = len(inputs[0])
        encoders, fresh = self.circuits(samples, prepared)
        self._links.send(EVALUATOR, encode_batch(encoders, inputs))
        sizes = [samples * wire_bytes(x.size, x.number.bits) for x in self._circuit.inputs]
        self._links.meter.itemize(enumerate(sizes), offline=False)
        decoders = self.decoders(prepared, fresh)
        outputs = self._links.receive(EVALUATOR, (samples, self._circuit.output_wires, 2), torch.int64)
        return decode_batch(decoders, outputs)

    def circuits(self, samples: int, prepared: Sequence[Material]) -> tuple[list[Encoder], list[Garbling]]:
        """Every sample's encoder, and the circuits whose tables are yet to be made."""
        fresh = [self._draw() for _ in range(samples - len(prepared))]
        encoders = [Encoder(self._circuit, material["zeros"], material["offset"]) for material in prepared]
        return encoders + [garbling.encoder for garbling in fresh], fresh

    def decoders(self, prepared: Sequence[Material], fresh: Sequence[Garbling]) -> list[Decoder]:
        """Every sample's, once the fresh circuits have been garbled and sent."""
        decoders = [
            Decoder(self._circuit, material["key"], material["fingerprints"]) for material in prepared
        ]
        stream = OutgoingTables(self._links, EVALUATOR, self._circuit.device)
        for garbling, tables in zip(fresh, self._outgoing(fresh, stream), strict=True):
            decoders.append(garbling.garble(tables, self._links.enter))
        self._links.enter(END)
        stream.finish()
        return decoders

    def _outgoing(self, fresh: Sequence[Garbling], stream: OutgoingTables) -> Iterator[Tables]:
        """Send each circuit's key, and give the place for its tables."""
        if not bundles(self._circuit, len(fresh)):
            for garbling in fresh:
                self._links.sweep(1)
                self._links.send(EVALUATOR, garbling.key, offline=True)
                yield stream
            return
        self._links.send(EVALUATOR, torch.stack([garbling.key for garbling in fresh]), offline=True)
        for tables in stream.bundled(self._circuit, len(fresh)):
            self._links.sweep(1)
            yield tables
        sizes = ((at, len(fresh) * size) for at, size in self._circuit.step_bytes.items())
        self._links.meter.itemize(sizes, offline=True)

    def _draw(self) -> Garbling:
        return Garbling(self._network, self._weights, fresh_seed())


class GarbledServer(Server):
    def __init__(self, network: Network, links: Links, garbler: str = CLIENT) -> None:
        self._circuit, self.network, self._links, self._garbler = network.circuit, network, links, garbler

    def prepare(self, samples: int) -> list[Material]:
        return [{"key": self._next_key(), "tables": self._next_tables()} for _ in range(samples)]

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        inputs = self._links.receive(self._garbler, (samples, self._circuit.input_wires, 2), torch.int64)
        self._links.send(self._garbler, self.outputs(inputs, prepared))

    def outputs(self, inputs: Tensor, prepared: Sequence[Material]) -> Tensor:
        """From the input's labels to the output's, as [samples, wires, 2]."""
        circuits = self._stored(prepared) if prepared else self._incoming(len(inputs))
        outputs = [
            Evaluation(self.network, key).outputs(labels, tables, self._links.enter)
            for labels, (key, tables) in zip(inputs, circuits, strict=True)
        ]
        self._links.enter(END)
        return torch.stack(outputs)

    def _stored(self, prepared: Sequence[Material]) -> Iterator[tuple[Tensor, Tables]]:
        for material in prepared:
            self._links.sweep(1)
            yield material["key"], StoredTables(placed(material["tables"], self._circuit.device))

    def _incoming(self, samples: int) -> Iterator[tuple[Tensor, Tables]]:
        stream = IncomingTables(self._links, self._garbler, self._circuit.device)
        if not bundles(self._circuit, samples):
            for _ in range(samples):
                self._links.sweep(1)
                yield self._next_key(), stream
            return
        keys = self._links.receive(self._garbler, (samples, SEED_BYTES), torch.uint8)
        for key, tables in zip(keys, stream.bundled(self._circuit, samples), strict=True):
            self._links.sweep(1)
            yield key, tables

    def _next_key(self) -> Tensor:
        return self._links.receive(self._garbler, [SEED_BYTES], torch.uint8)

    def _next_tables(self) -> Tensor:
        tables = self._links.receive(self._garbler, [self._circuit.table_bytes], torch.uint8)
        return tables.to(self._circuit.device)
