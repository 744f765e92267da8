"""A function of secret integer tensors as a garbled circuit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from secinfer.backends.garbled import boolean
from secinfer.backends.garbled.forms import Number
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import Decoder, Encoder
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.generator import fresh_seed
from secinfer.errors import RangeError
from secinfer.garbling import steps
from secinfer.garbling.bits import Bits
from secinfer.garbling.integers import Draft, Secret, is_integer_tensor
from secinfer.garbling.residues import Residues, to_bits
from secinfer.garbling.steps import GarbledTables
from secinfer.ops.devices import DeviceName, find_devices
from secinfer.plan.codec import LARGEST_SIZE
from secinfer.quant.proof import Interval

_NO_CHOICE = torch.empty(0, dtype=torch.uint8)  # the function itself says which form each value has


@dataclass(frozen=True)
class Integers:
    """What an input is: a tensor of that shape, whose elements fit that many bits."""

    shape: Sequence[int]
    bits: int
    signed: bool = True

    def __post_init__(self) -> None:
        sizes = isinstance(self.shape, Sequence) and all(
            isinstance(n, Integral) and n > 0 for n in self.shape
        )
        if not sizes or math.prod(self.shape) >= LARGEST_SIZE:
            raise ValueError(f"shape must be positive sizes whose product is below 2^31, not {self.shape!r}.")
        if not (isinstance(self.bits, int) and 1 + self.signed <= self.bits <= 63 + self.signed):
            raise ValueError(f"bits must be from {1 + self.signed} to {63 + self.signed}, not {self.bits!r}.")

    @property
    def bounds(self) -> Interval:
        return Interval.of_width(self.bits, self.signed)


class IntegerInputOwner:
    """Holds both labels of every input wire, so it must be as trusted as the garbler."""

    def __init__(self, encoder: Encoder, inputs: Sequence[Integers]) -> None:
        self._encoder, self._inputs = encoder, inputs

    def encode(self, *tensors: Tensor) -> Tensor:
        """The labels of the function's arguments. It works once."""
        return self._encoder.encode(_checked(tensors, self._inputs))


class IntegerResultOwner:
    """Holds hashes of the output's labels, and never the offset."""

    def __init__(self, decoder: Decoder, shapes: torch.Size | list[torch.Size]) -> None:
        self._decoder, self._shapes = decoder, shapes

    def decode(self, labels: Tensor) -> Any:
        """The function's int64 results. Raises ProtocolAbort unless every label is genuine."""
        result = steps.decode(self._decoder, labels)
        if result.out_of_range.any():
            raise RangeError("A divisor was zero, or a value did not fit the bits given to to_bits.", [0])
        if isinstance(self._shapes, torch.Size):
            return result.outputs[0].view(self._shapes)
        return tuple(y.view(shape) for y, shape in zip(result.outputs, self._shapes, strict=True))


class IntegerCircuit:
    """A function of secret integer tensors, as a garbled circuit.

    `function` is called once, with `Bits` for each input, and returns a secret tensor or a tuple of them.

    With `wrap`, as in ABLE, no result is widened: Bits are reduced modulo 2^bits of the wider operand, and
    Residues modulo their base's product.
    """

    def __init__(
        self, function: Callable[..., Any], *inputs: Integers, wrap: bool = False, device: DeviceName = "cpu"
    ) -> None:
        if not inputs or not all(isinstance(x, Integers) for x in inputs):
            raise TypeError(f"Describe each input with Integers(shape, bits), not {inputs!r}.")
        self._inputs, draft = inputs, Draft(wrap)
        values = [draft.builder.input(math.prod(x.shape), Number(x.bits, bool(x.signed))) for x in inputs]
        returned = function(
            *(
                Bits(draft, value, torch.Size(x.shape), x.bounds)
                for value, x in zip(values, inputs, strict=True)
            )
        )
        results = returned if isinstance(returned, tuple | list) else [returned]
        if not results or not all(isinstance(y, Secret) and y.draft is draft for y in results):
            raise TypeError(f"The function must return its own secret tensors, not {returned!r}.")
        outputs = [(to_bits(y) if isinstance(y, Residues) else y).value for y in results]
        self._shapes = [y.shape for y in results] if results is returned else returned.shape
        self.circuit = boolean.finish(draft.builder, outputs, *find_devices([device]))
        self._constants, draft.finished = draft.constants, True

    def __call__(self, *tensors: Tensor) -> Any:
        """All four steps, in this process."""
        _checked(tensors, self._inputs)
        tables, input_owner, result_owner = self.garble()
        return result_owner.decode(self.evaluate(tables, input_owner.encode(*tensors)))

    def garble(self) -> tuple[GarbledTables, IntegerInputOwner, IntegerResultOwner]:
        """Fresh tables for one use, and what each of the other roles gets of them."""
        tables = steps.empty_tables(self.circuit)
        garbling = Garbling(self._network, self._constants, fresh_seed())
        decoder = garbling.garble(tables)
        return (
            GarbledTables(garbling.key, tables.data, _NO_CHOICE),
            IntegerInputOwner(garbling.encoder, self._inputs),
            IntegerResultOwner(decoder, self._shapes),
        )

    def evaluate(self, tables: GarbledTables, labels: Tensor) -> Tensor:
        """From the input's labels to the output's. A circuit holds no secret, so anyone may have it."""
        key, rows, _ = tables
        return steps.evaluate(self._network, key, rows, labels)

    @cached_property
    def _network(self) -> Network:
        return steps.load(self.circuit, self._constants)


def _checked(tensors: Sequence[Tensor], inputs: Sequence[Integers]) -> list[Tensor]:
    if len(tensors) != len(inputs):
        raise TypeError(f"This circuit takes {len(inputs)} tensor(s), not {len(tensors)}.")
    for at, (x, wanted) in enumerate(zip(tensors, inputs, strict=True)):
        if not is_integer_tensor(x):
            raise TypeError(f"Input {at} must be a tensor of integers that converts to int64.")
        if x.shape != tuple(wanted.shape):
            raise ValueError(f"Input {at} must have the shape {list(wanted.shape)}, not {list(x.shape)}.")
        low, high = wanted.bounds
        if int(x.long().min()) < low or int(x.long().max()) > high:
            raise RangeError(
                f"Input {at} must be from {low} to {high}, which its {wanted.bits} bits hold.", [0]
            )
    return [x.to("cpu", torch.int64).flatten() for x in tensors]
