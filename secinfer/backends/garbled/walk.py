"""The walk over a circuit: the garbler takes it with the labels of zero, the evaluator with the true ones."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Circuit, Layer, Side
from secinfer.backends.garbled.residues.program import ResidueProgram
from secinfer.backends.garbled.tables import Tables
from secinfer.ops import aes
from secinfer.ops.devices import CPU, placed
from secinfer.ops.garbling import GateCall, Labels
from secinfer.plan.program import Weights


class Network:
    """A circuit with its weights, which both sides know."""

    def __init__(self, circuit: Circuit, weights: Weights) -> None:
        self.circuit, self.last_uses = circuit, circuit.last_uses()
        self.runs = [stage.load(weights, circuit.device) for stage, _, _ in circuit.instructions]


class Walk(Side):
    """One side's pass over one sample's circuit, whose hash is under `key`."""

    _tables: Tables

    def __init__(self, network: Network, key: Tensor) -> None:
        self._network, self._circuit = network, network.circuit
        self._round_keys = placed(aes.expand_key(key), self._circuit.device)

    @abstractmethod
    def _run_gates(self, call: GateCall, source: Labels, result: Labels) -> None: ...

    @abstractmethod
    def _run_residue_gates(
        self, functions: Tensor, call: GateCall, source: Labels, result: Labels
    ) -> None: ...

    def run_layer(self, layer: Layer, source: Labels) -> Labels:
        result = layer.empty_result(self._circuit.device)
        for first, table in self._tables.parts(layer):
            call = layer.call(self._round_keys, table, first)
            if isinstance(layer.program, ResidueProgram):
                self._run_residue_gates(layer.program.functions, call, source, result)
            else:
                self._run_gates(call, source, result)
        return result

    def outputs(self, inputs: Tensor, tables: Tables, enter: Callable[[int], None] | None = None) -> Tensor:
        """From the inputs' labels to the outputs' and the range bit's, as [wires, 2] on the CPU."""
        circuit, network, self._tables = self._circuit, self._network, tables
        sizes = [x.number.bits * x.size for x in circuit.inputs]
        given = placed(inputs, circuit.device).split_with_sizes(sizes)
        slots = {x.wires: labels.view(-1, x.size, 2) for x, labels in zip(circuit.inputs, given, strict=True)}
        for at, (instruction, run, finished) in enumerate(
            zip(circuit.instructions, network.runs, network.last_uses, strict=True)
        ):
            if enter and at in circuit.starts:
                enter(circuit.starts[at])
            _, sources, results = instruction
            slots.update(zip(results, run(self, *(slots[slot] for slot in sources)), strict=True))
            for slot in finished:
                del slots[slot]
        return placed(torch.cat([slots[slot].view(-1, 2) for slot in circuit.released]), CPU)
