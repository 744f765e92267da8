"""The evaluator's side: it holds one label of each wire, and never learns what any of them means."""

import torch
from torch import Tensor

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.walk import Walk
from secinfer.ops import garbling
from secinfer.ops import residues as residue_ops
from secinfer.ops.garbling import GateCall, Labels


class Evaluation(Walk):
    def _run_gates(self, call: GateCall, source: Labels, result: Labels) -> None:
        garbling.evaluate(call, source, result)

    def _run_residue_gates(self, functions: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
        residue_ops.evaluate(functions, call, source, result)

    def add_bias(self, digits: Tensor, name: str) -> None:
        """The garbler has folded it into the labels of zero. The evaluator gets no label for a constant."""

    def add_residue_bias(self, residues: Tensor, name: str, base: Base) -> None:
        """Likewise."""

    def bias_wires(self, name: str, size: int, bits: int) -> Tensor:
        return torch.zeros(bits, size, 2, dtype=torch.int64, device=self._circuit.device)
