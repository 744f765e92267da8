"""The walk over a plan: the garbler takes it with the labels of zero, the evaluator with the true ones."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Circuit, Layer
from secinfer.backends.garbled.forms import is_linear
from secinfer.backends.garbled.tables import Tables
from secinfer.ops import aes
from secinfer.ops.garbling import GateCall, Labels
from secinfer.ops.ring import Convolution, combine, gather
from secinfer.plan.program import Add, Gather, Linear, Rescale, Weights


class Network:
    """A circuit with its weights, which both sides know."""

    def __init__(self, circuit: Circuit, weights: Weights) -> None:
        self.circuit = circuit
        self.last_uses = circuit.plan.last_uses()
        self.convolutions = {
            step: Convolution(step.geometry, weights[step.weight].to(form.ring), None, form.planes)
            for step, form in zip(circuit.plan.steps, circuit.forms, strict=True)
            if isinstance(step, Linear)
        }


class Walk(ABC):
    """One side's pass over one sample's circuit, whose hash is under `key`."""

    def __init__(self, network: Network, key: Tensor) -> None:
        self._network, self._circuit = network, network.circuit
        self._round_keys = aes.expand_key(key)

    @abstractmethod
    def _run_gates(self, call: GateCall, source: Labels, result: Labels) -> None: ...

    @abstractmethod
    def _add_bias(self, digits: Tensor, name: str) -> None: ...

    def outputs(self, inputs: Tensor, tables: Tables) -> Tensor:
        """From the inputs' [wires, 2] labels to the outputs', which end in the range bit's."""
        circuit, plan = self._circuit, self._circuit.plan
        given = inputs.split([step.bits * step.size for step in plan.inputs])
        values: dict[int, Labels] = {}
        checks = []
        for at, step in enumerate(plan.steps):
            if is_linear(step):
                values[at] = Labels(digits=self._linear(at, values))
            else:
                x = (
                    values[step.sources[0]]
                    if step.sources
                    else Labels(wires=given[at].view(step.bits, -1, 2))
                )
                values[at] = self._chain(circuit.steps[at], x, tables)
                if isinstance(step, Rescale) and step.checked:
                    checks.append(_present(values[at].wires)[-1].clone())
                del x
            for finished in self._network.last_uses[at]:
                del values[finished]

        released = [
            _present(self._chain(layers, values[at], tables).wires)[: plan.steps[at].bits]
            for at, layers in zip(plan.outputs, circuit.releases, strict=True)
        ]
        if checks:
            in_range = self._chain(circuit.verdict, Labels(wires=torch.cat(checks)[None]), tables)
            released.append(_present(in_range.wires))
        return torch.cat([wires.view(-1, 2) for wires in released])

    def _linear(self, at: int, values: dict[int, Labels]) -> Tensor:
        step, ring = self._circuit.plan.steps[at], self._circuit.forms[at].ring
        sources = [_present(values[source].digits).to(ring) for source in step.sources]
        match step:
            case Gather():
                return gather(sources, step.index)
            case Linear():
                digits = self._network.convolutions[step](sources[0])
            case Add():
                digits = combine(sources, step.coefficients, None)
                if digits is sources[0]:
                    digits = digits.clone()
            case _:
                raise TypeError(f"{type(step).__name__} is not an operation on digits.")
        if step.bias:
            self._add_bias(digits, step.bias)
        return digits

    def _chain(self, layers: list[Layer], source: Labels, tables: Tables) -> Labels:
        for layer in layers:
            if layer.index is not None:  # it reads other elements' wires, and nobody's digits
                source = Labels(wires=source.wires)
            result = layer.empty_result()
            for first, table in tables.parts(layer):
                self._run_gates(layer.call(self._round_keys, table, first), source, result)
            source = result
        return source


def _present(labels: Tensor | None) -> Tensor:
    assert labels is not None, "choose_forms gives a value every form that is read"
    return labels
