"""The garbler's side: it draws a circuit's secrets, and makes its tables."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from secinfer.backends.garbled.owners import Decoder, Encoder, fingerprints
from secinfer.backends.garbled.residues import labels
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.tables import Tables
from secinfer.backends.garbled.walk import Network, Walk
from secinfer.crypto.generator import Generator
from secinfer.crypto.parameters import LABEL_DIGITS, SEED_BYTES
from secinfer.ops import garbling
from secinfer.ops import residues as residue_ops
from secinfer.ops.devices import CPU, placed
from secinfer.ops.garbling import MOST_PLANES, GateCall, Labels
from secinfer.plan.program import Weights

_PLACES, _PLANES = torch.arange(64), torch.arange(MOST_PLANES).view(-1, 1, 1)
_COLOUR = (torch.arange(2 * MOST_PLANES) == 0).long().view(MOST_PLANES, 2)


class Garbling(Walk):
    """One sample's circuit. Only `key`, and what `garble` puts in the tables, may reach the evaluator."""

    def __init__(self, network: Network, weights: Weights, seed: Tensor) -> None:
        self._generator = generator = Generator(seed)
        self.key = generator.uniform([SEED_BYTES], torch.uint8)
        super().__init__(network, self.key)
        self._weights = weights
        planes, device = generator.uniform([MOST_PLANES, 2], torch.int64), network.circuit.device
        planes |= _COLOUR  # so that a wire's two labels differ in colour
        self._offset = planes[0].clone()  # of Boolean wires
        self._offset_planes, self._offset_digits = placed(planes, device), placed(_digits(planes), device)
        self._input_zeros = generator.uniform([network.circuit.input_wires, 2], torch.int64)
        self.encoder = Encoder(network.circuit, self._input_zeros, self._offset)

    def garble(self, tables: Tables, enter: Callable[[int], None] | None = None) -> Decoder:
        zeros = self.outputs(self._input_zeros, tables, enter)
        both, keys = torch.stack([zeros, zeros ^ self._offset]), placed(self._round_keys, CPU)
        return Decoder(self._circuit, self.key, fingerprints(self._circuit, [keys, keys], both))

    @cached_property
    def _residue_offsets(self) -> Tensor:
        return labels.draw_offsets(self._generator, self._offset).to(self._circuit.device)

    def _run_gates(self, call: GateCall, source: Labels, result: Labels) -> None:
        garbling.garble(self._offset_planes, call, source, result)

    def _run_residue_gates(self, functions: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
        residue_ops.garble(self._residue_offsets, functions, call, source, result)

    def add_bias(self, digits: Tensor, name: str) -> None:
        """A + x D is also (A - b D) + (x + b) D, so only the labels of zero move."""
        bias = placed(self._weights[name], digits.device, digits.dtype)
        offset = placed(self._offset_digits, ring=digits.dtype)
        digits.view(LABEL_DIGITS, -1, bias.numel()).addcmul_(offset, bias, value=-1)

    def add_residue_bias(self, residues: Tensor, name: str, base: Base) -> None:
        labels.add_bias(residues, self._weights[name], self._residue_offsets, base)

    def bias_wires(self, name: str, size: int, bits: int) -> Tensor:
        """The evaluator's labels are all zeros, so the label of zero is the offset where a bit is set."""
        masks = -(self._weights[name].long() >> torch.arange(bits)[:, None] & 1)
        return (masks[:, :, None] & self._offset).to(self._circuit.device)


def _digits(planes: Tensor) -> Tensor:
    """As [LABEL_DIGITS, 1, 1]."""
    bits = (planes.view(MOST_PLANES, 2, 1) >> _PLACES).bitwise_and_(1)
    return bits.bitwise_left_shift_(_PLANES).sum(0).view(LABEL_DIGITS, 1, 1)
