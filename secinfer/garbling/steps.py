"""Garbled inference as four separate steps, by four separate roles (Dash, section 4.5).

    tables, input_owner, result_owner = Garbler(secure).garble()
    labels = input_owner.encode(x)
    answer = Evaluator(secure).evaluate(tables, labels)
    y = result_owner.decode(answer)

`secure` is a compiled module, from which each role takes the plan that `prepare` would use. The evaluator
gets `tables` and `labels` and nothing else, and need not be trusted.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import Decoder, Encoder
from secinfer.backends.garbled.tables import StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.generator import fresh_seed
from secinfer.crypto.parameters import LABEL_BYTES, SEED_BYTES
from secinfer.errors import FormatError, ProtocolAbort
from secinfer.frontend.signature import Signature
from secinfer.module import Program, SecureModule, deliver
from secinfer.ops.devices import DeviceName, find_devices, free_memory
from secinfer.plan.program import Result, Weights
from secinfer.quant.encoding import Encoding
from secinfer.runtime.machine import require_memory, total_memory


class GarbledTables(NamedTuple):
    """All that the evaluator gets ahead of time: three flat uint8 tensors."""

    key: Tensor  # of this circuit's hash
    rows: Tensor  # on the garbler's device, and the same bytes on any
    choice: Tensor  # the kind of label that the garbler chose for each stretch of the plan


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
        return deliver(decode(self._decoder, labels), self._encoding, self._signature, "cpu")


def compiled_plan(secure: SecureModule) -> tuple[Signature, Program, Garbled]:
    """The plan that `prepare` would use, and the module's options if it is a garbled one."""
    if not isinstance(secure, SecureModule):
        raise TypeError(f"secure must come from secinfer.compile, not be a {type(secure).__name__}.")
    traced, program = secure.latest_plan()
    return traced.signature, program, secure.backend if isinstance(secure.backend, Garbled) else Garbled()


def empty_tables(circuit: Circuit) -> StoredTables:
    _require_room(circuit.table_bytes + circuit.working_bytes(), circuit.device, "garbling one circuit")
    return StoredTables.empty(circuit)


def evaluate(network: Network, key: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    circuit = network.circuit
    key = _received(key, (SEED_BYTES,), torch.uint8, "the tables' key")
    rows = _received(rows, (circuit.table_bytes,), torch.uint8, "the tables")
    labels = _received(labels, (circuit.input_wires, 2), torch.int64, "the input's labels")
    return Evaluation(network, key.cpu()).outputs(labels, StoredTables(rows.to(circuit.device)))


def decode(decoder: Decoder, labels: Tensor) -> Result:
    return decoder.decode(_received(labels, (decoder.wires, 2), torch.int64, "the output's labels").cpu())


def load(circuit: Circuit, weights: Weights) -> Network:
    _require_room(circuit.working_bytes(), circuit.device, "this circuit")
    return Network(circuit, weights)


class Garbler:
    """Makes circuits for a compiled module's plan. It knows the weights and every label, and is trusted."""

    def __init__(self, secure: SecureModule, device: DeviceName = "cpu") -> None:
        self._signature, self._program, backend = compiled_plan(secure)
        self._choice = backend.choice(self._program.plan)
        circuit = backend.circuit(self._program.plan, self._choice, *find_devices([device]))
        self._network = load(circuit, self._program.weights)

    @property
    def table_bytes(self) -> int:
        """The size of one circuit's tables."""
        return self._network.circuit.table_bytes

    def garble(self) -> tuple[GarbledTables, InputOwner, ResultOwner]:
        """A fresh circuit for one sample, and what each of the other roles gets of it."""
        tables = empty_tables(self._network.circuit)
        garbling = Garbling(self._network, self._program.weights, fresh_seed())
        decoder = garbling.garble(tables)
        return (
            GarbledTables(garbling.key, tables.data, self._choice.clone()),
            InputOwner(garbling.encoder, self._program.encoding, self._signature),
            ResultOwner(decoder, self._program.encoding, self._signature),
        )


class Evaluator:
    """Runs a circuit, and need not be trusted.

    It follows the garbler's choice of labels, which may rest on another machine's timings.
    """

    def __init__(self, secure: SecureModule, device: DeviceName = "cpu") -> None:
        _, program, backend = compiled_plan(secure)
        (found,) = find_devices([device])
        own = tuple(backend.planned(program.plan).choice)

        @lru_cache(maxsize=1)
        def network(choice: tuple[int, ...]) -> Network:
            circuit = backend.circuit(program.plan, torch.tensor(choice, dtype=torch.uint8), found)
            return load(circuit, program.weights)

        self._network, self._stretches = network, len(own)
        network(own)  # now, since the garbler's is nearly always the same

    def evaluate(self, tables: GarbledTables, labels: Tensor) -> Tensor:
        """From the input's labels to the output's."""
        key, rows, choice = tables
        choice = _received(choice, (self._stretches,), torch.uint8, "the tables' choice")
        try:
            network = self._network(tuple(choice.tolist()))
        except FormatError as error:
            raise ProtocolAbort(str(error)) from error
        return evaluate(network, key, rows, labels)


def _require_room(needed: int, device: torch.device, job: str) -> None:
    free = free_memory(device)
    require_memory(needed, total_memory() if free is None else free, job)


def _received(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> Tensor:
    dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided and not tensor.is_meta
    if not (dense and tensor.shape == shape and tensor.dtype == dtype):
        raise ProtocolAbort(f"For this plan, {what} must be a {dtype} tensor of shape {shape}.")
    aligned = tensor.is_contiguous() and tensor.storage_offset() % LABEL_BYTES == 0
    return tensor if aligned else tensor.clone(memory_format=torch.contiguous_format)
