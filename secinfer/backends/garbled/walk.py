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
        self.convolutions: dict[Linear, Convolution] = {}
        self.indices: dict[Gather, Tensor] = {}
        for step, form in zip(circuit.plan.steps, circuit.forms, strict=True):
            if isinstance(step, Linear):
                weight = weights[step.weight].to(form.ring)
                self.convolutions[step] = Convolution(
                    step.geometry, weight.to(circuit.device), None, form.planes, weight_bits=_width(weight)
                )
            elif isinstance(step, Gather):
                self.indices[step] = step.index.to(circuit.device)


class Walk(ABC):
    """One side's pass over one sample's circuit, whose hash is under `key`."""

    def __init__(self, network: Network, key: Tensor) -> None:
        self._network, self._circuit = network, network.circuit
        self._round_keys = aes.expand_key(key).to(self._circuit.device)

    @abstractmethod
    def _run_gates(self, call: GateCall, source: Labels, result: Labels) -> None: ...

    @abstractmethod
    def _add_bias(self, digits: Tensor, name: str) -> None: ...

    def outputs(self, inputs: Tensor, tables: Tables) -> Tensor:
        """From the inputs' labels to the outputs' and the range bit's, as [wires, 2] on the CPU."""
        circuit, plan = self._circuit, self._circuit.plan
        given = inputs.to(circuit.device).split([step.bits * step.size for step in plan.inputs])
        values = {at: Labels(wires=x.view(plan.steps[at].bits, -1, 2)) for at, x in enumerate(given)}
        checks = []
        for at, step in enumerate(plan.steps):
            if is_linear(step):
                values[at] = Labels(digits=self._linear(at, values))
            else:
                source = step.sources[0] if step.sources else at  # an input starts from its own wires
                values[at] = self._chain(circuit.steps[at], values[source], tables)
            if isinstance(step, Rescale) and step.checked:
                checks.append(_present(values[at].wires)[-1].clone())
            for finished in self._network.last_uses[at]:
                del values[finished]

        released = [
            _present(self._chain(layers, values[at], tables).wires)[: plan.steps[at].bits]
            for at, layers in zip(plan.outputs, circuit.releases, strict=True)
        ]
        if checks:
            in_range = self._chain(circuit.verdict, Labels(wires=torch.cat(checks)[None]), tables)
            released.append(_present(in_range.wires))
        return torch.cat([wires.view(-1, 2) for wires in released]).cpu()

    def _linear(self, at: int, values: dict[int, Labels]) -> Tensor:
        step, ring = self._circuit.plan.steps[at], self._circuit.forms[at].ring
        sources = [_present(values[source].digits).to(ring) for source in step.sources]
        match step:
            case Gather():
                return gather(sources, self._network.indices[step])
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
            result = layer.empty_result(self._circuit.device)
            for first, table in tables.parts(layer):
                self._run_gates(layer.call(self._round_keys, table, first), source, result)
            source = result
        return source


def _width(weight: Tensor) -> int:
    low, high = map(int, weight.aminmax())
    return max(high, ~low).bit_length() + 1


def _present(labels: Tensor | None) -> Tensor:
    assert labels is not None, "choose_forms gives a value every form that is read"
    return labels
