"""Garbled inference as four separate steps, by four separate roles (Dash, section 4.5).

    tables, input_owner, result_owner = Garbler(secure).garble()
    labels = input_owner.encode(x)
    answer = Evaluator(secure).evaluate(tables, labels)
    y = result_owner.decode(answer)

`secure` is a compiled module, from which each role takes the plan that `prepare` would use. The evaluator
gets `tables` and `labels` and nothing else, and need not be trusted.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import Decoder, Encoder
from secinfer.backends.garbled.tables import StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.generator import fresh_seed
from secinfer.crypto.parameters import LABEL_BYTES, SEED_BYTES
from secinfer.errors import ProtocolAbort
from secinfer.frontend.signature import Signature
from secinfer.module import SecureModule, deliver
from secinfer.ops.devices import DeviceName, find_devices, free_memory
from secinfer.quant.encoding import Encoding
from secinfer.runtime.machine import require_memory, total_memory


class GarbledTables(NamedTuple):
    """All that the evaluator gets ahead of time: two flat uint8 tensors."""

    key: Tensor  # of this circuit's hash
    rows: Tensor  # on the garbler's device, and the same bytes on any


class InputOwner:
    """Holds both labels of every input wire, so it must be as trusted as the garbler."""

    def __init__(self, encoder: Encoder, encoding: Encoding, signature: Signature) -> None:
        self._encoder, self._encoding, self._signature = encoder, encoding, signature

    def encode(self, *args: Any, **kwargs: Any) -> Tensor:
        """The labels of the model's arguments, which hold one sample. It works once."""
        inputs = self._signature.flatten(args, kwargs) if self._signature.matches(args, kwargs) else None
        if inputs is None or len(inputs[0]) != 1:
            wanted = ", ".join(f"{slot.dtype} {slot.shape}" for slot in self._signature.arguments.slots)
            raise ValueError(
                f"This circuit takes one sample, in tensors of just these types and shapes: {wanted}."
            )
        return self._encoder.encode([x[0] for x in self._encoding.encode(inputs)])


class ResultOwner:
    """Holds hashes of the output's labels, and never the offset."""

    def __init__(self, decoder: Decoder, encoding: Encoding, signature: Signature) -> None:
        self._decoder, self._encoding, self._signature = decoder, encoding, signature

    def decode(self, labels: Tensor) -> Any:
        """The model's result. Raises ProtocolAbort unless every label is genuine, and then any RangeError."""
        labels = _received(labels, (self._decoder.wires, 2), torch.int64, "the output's labels")
        return deliver(self._decoder.decode(labels.cpu()), self._encoding, self._signature, "cpu")


class _Role:
    def __init__(self, secure: SecureModule, device: DeviceName = "cpu") -> None:
        if not isinstance(secure, SecureModule):
            raise TypeError(f"secure must come from secinfer.compile, not be a {type(secure).__name__}.")
        traced, self._quantized = secure.latest_plan()
        self._signature = traced.signature
        self._circuit = Circuit(self._quantized.plan, *find_devices([device]))
        self._network = Network(self._circuit, self._quantized.weights)

    @property
    def table_bytes(self) -> int:
        return self._circuit.table_bytes


class Garbler(_Role):
    def garble(self) -> tuple[GarbledTables, InputOwner, ResultOwner]:
        """A fresh circuit for one sample, and what each of the other roles gets of it."""
        free = free_memory(self._circuit.device)
        require_memory(self.table_bytes, total_memory() if free is None else free, "garbling one circuit")
        garbling = Garbling(self._network, self._quantized.weights, fresh_seed())
        tables = StoredTables.empty(self._circuit)
        decoder = garbling.garble(tables)
        return (
            GarbledTables(garbling.key, tables.data),
            InputOwner(garbling.encoder, self._quantized.encoding, self._signature),
            ResultOwner(decoder, self._quantized.encoding, self._signature),
        )


class Evaluator(_Role):
    def evaluate(self, tables: GarbledTables, labels: Tensor) -> Tensor:
        """From the input's labels to the output's."""
        key, rows = tables
        key = _received(key, (SEED_BYTES,), torch.uint8, "the tables' key")
        rows = _received(rows, (self.table_bytes,), torch.uint8, "the tables")
        labels = _received(labels, (self._circuit.input_wires, 2), torch.int64, "the input's labels")
        return Evaluation(self._network, key.cpu()).outputs(
            labels, StoredTables(rows.to(self._circuit.device))
        )


def _received(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> Tensor:
    dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided and not tensor.is_meta
    if not (dense and tensor.shape == shape and tensor.dtype == dtype):
        raise ProtocolAbort(f"For this plan, {what} must be a {dtype} tensor of shape {shape}.")
    aligned = tensor.is_contiguous() and tensor.storage_offset() % LABEL_BYTES == 0
    return tensor if aligned else tensor.clone(memory_format=torch.contiguous_format)
