"""What the garbler leaves with the input's owner and with the result's, for one sample."""

import os
from collections.abc import Sequence
from typing import NoReturn

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Circuit
from secinfer.errors import ProtocolAbort, SecinferError
from secinfer.ops import aes, garbling
from secinfer.ops.garbling import Labels
from secinfer.plan.program import Result


class Encoder:
    """Both labels of every input wire. Two inputs' labels together give away the offset, so it works once."""

    def __init__(self, circuit: Circuit, zeros: Tensor, offset: Tensor) -> None:
        self._inputs = circuit.inputs
        self._unused = {os.getpid(): (zeros, offset)}  # a forked child finds nothing under its own number

    def surrender(self) -> tuple[Tensor, Tensor]:
        """The labels of zero and the offset, which this then no longer has."""
        secrets = self._unused.pop(os.getpid(), None)  # one atomic step, before anything can fail
        if secrets is None:
            raise SecinferError(
                "This circuit has been used, or belongs to the process that this one was forked from. "
                "A circuit encodes one input, once: garble another."
            )
        return secrets

    def encode(self, sample: Sequence[Tensor]) -> Tensor:
        """[wires, 2] labels for a [size] integer tensor for each input."""
        zeros, offset = self.surrender()
        bits = [bits_of(x, value.number.bits) for x, value in zip(sample, self._inputs, strict=True)]
        return choose_labels(zeros, offset, torch.cat(bits))

    def __reduce__(self) -> NoReturn:
        raise TypeError("A circuit's input labels cannot be copied: the copy could encode a second input.")


class Decoder:
    """The hashes of both labels of every output wire, from which neither a label nor the offset follows."""

    def __init__(self, circuit: Circuit, key: Tensor, fingerprints: Tensor) -> None:
        self._circuit, self._round_keys = circuit, aes.expand_key(key)
        self.key, self.fingerprints = key, fingerprints

    @property
    def wires(self) -> int:
        return self._circuit.output_wires

    def decode(self, labels: Tensor) -> Result:
        """A batch of one, from [wires, 2] labels. No value is read until every label has proved genuine."""
        is_zero, is_one = (fingerprint(self._circuit, self._round_keys, labels) == self.fingerprints).all(2)
        if not (is_zero ^ is_one).all():
            raise ProtocolAbort(
                "the evaluator returned a label that this circuit cannot give. A table or a label was "
                "changed, or the result belongs to another circuit"
            )
        values, checked = self._circuit.outputs, self._circuit.checked
        *parts, in_range = is_one.long().split([*(x.number.bits * x.size for x in values), int(checked)])
        outputs = []
        for bits, x in zip(parts, values, strict=True):
            weights = 1 << torch.arange(x.number.bits)
            weights[-1] *= -1 if x.number.signed else 1
            outputs.append((bits.view(len(weights), -1) * weights[:, None]).sum(0, keepdim=True))
        return Result(outputs, (in_range.prod() == 0)[None])


def bits_of(x: Tensor, bits: int) -> Tensor:
    """[..., size] integers as the uint8 [..., bits x size] that their wires carry."""
    return (x[..., None, :] >> torch.arange(bits)[:, None] & 1).flatten(-2).to(torch.uint8)


def choose_labels(zeros: Tensor, offset: Tensor, bits: Tensor) -> Tensor:
    """Only the lowest bit of each choice counts, so no choice gives anything but one of the two labels."""
    return zeros ^ (-(bits[..., None].long() & 1) & offset)


def fingerprint(circuit: Circuit, round_keys: Tensor, labels: Tensor) -> Tensor:
    layer = circuit.fingerprint
    no_table = torch.empty(layer.table_shape(layer.tiles), dtype=torch.int64)
    hashes = torch.empty_like(labels)
    garbling.evaluate(
        layer.call(round_keys, no_table), Labels(wires=labels[None]), Labels(wires=hashes[None])
    )
    return hashes
