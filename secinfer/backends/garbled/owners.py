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
        self.inputs = circuit.inputs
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
        return encode_batch([self], [x[None] for x in sample])[0]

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
        """A batch of one, from [wires, 2] labels."""
        return decode_batch([self], labels[None])


def surrender_batch(encoders: Sequence[Encoder]) -> tuple[Tensor, Tensor]:
    """The labels of zero as [samples, wires, 2], and the offsets as [samples, 1, 2]."""
    zeros, offsets = map(torch.stack, zip(*[encoder.surrender() for encoder in encoders], strict=True))
    return zeros, offsets[:, None]


def encode_batch(encoders: Sequence[Encoder], inputs: Sequence[Tensor]) -> Tensor:
    """[samples, wires, 2] labels, each under its own circuit, for [samples, size] integers for each input."""
    zeros, offsets = surrender_batch(encoders)
    bits = [bits_of(x, value.number.bits) for x, value in zip(inputs, encoders[0].inputs, strict=True)]
    return choose_labels(zeros, offsets, torch.cat(bits, 1))


def decode_batch(decoders: Sequence[Decoder], labels: Tensor) -> Result:
    """From [samples, wires, 2] labels. No value is read until every label has proved genuine."""
    circuit, samples = decoders[0]._circuit, len(decoders)
    hashes = fingerprints(circuit, [decoder._round_keys for decoder in decoders], labels)
    known = torch.stack([decoder.fingerprints for decoder in decoders], 1)
    is_zero, is_one = (hashes == known).all(3).unbind()
    if not (is_zero ^ is_one).all():
        raise ProtocolAbort(
            "the evaluator returned a label that this circuit cannot give. A table or a label was "
            "changed, or the result belongs to another circuit"
        )
    sizes = [*(x.number.bits * x.size for x in circuit.outputs), int(circuit.checked)]
    *parts, in_range = is_one.split_with_sizes(sizes, 1)
    outputs = []
    for bits, x in zip(parts, circuit.outputs, strict=True):
        weights = [[1 << bit] for bit in range(x.number.bits)]
        weights[-1][0] *= -1 if x.number.signed else 1
        outputs.append((bits.view(samples, -1, x.size) * torch.tensor(weights)).sum(1))
    return Result(outputs, ~in_range.all(1))


def bits_of(x: Tensor, bits: int) -> Tensor:
    """[..., size] integers as the uint8 [..., bits x size] that their wires carry."""
    return (x[..., None, :] >> torch.arange(bits)[:, None] & 1).flatten(-2).to(torch.uint8)


def choose_labels(zeros: Tensor, offset: Tensor, bits: Tensor) -> Tensor:
    """Only the lowest bit of each choice counts, so no choice gives anything but one of the two labels."""
    if bits.shape != zeros.shape[:-1]:  # two choices for one wire would give away the offset
        raise ValueError(
            f"Labels of shape {list(zeros.shape)} cannot encode bits of shape {list(bits.shape)}."
        )
    return ((bits[..., None] & 1).long().neg_() & offset).bitwise_xor_(zeros)


def fingerprints(circuit: Circuit, round_keys: Sequence[Tensor], labels: Tensor) -> Tensor:
    """The hashes of [keys, wires, 2] output labels."""
    layer, hashes = circuit.fingerprint, torch.empty_like(labels)
    no_table = torch.empty(layer.table_shape(layer.tiles), dtype=torch.int64)
    for keys, source, result in zip(round_keys, labels.split(1), hashes.split(1), strict=True):
        garbling.evaluate(layer.call(keys, no_table), Labels(wires=source), Labels(wires=result))
    return hashes
