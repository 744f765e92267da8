"""One sample's circuit, garbled from a seed, with every party's material in reach."""

import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secinfer import Garbled
from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.tables import StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.ops.devices import CPU
from tests.conformance.plans import Sketch


def seed(number):
    return torch.tensor(list(number.to_bytes(16, "little")), dtype=torch.uint8)


def small_network(kept=7):
    """Every kind of gate: a dense layer with a bias, a checked ReLU, a max and an argmax."""
    sketch = Sketch()
    relu = sketch.rescale(sketch.dense(sketch.input(4, 5), 6, 4), 2, kept, rectify=True)
    scores = sketch.dense(sketch.max(relu, 2, 3), 3, 3)
    return sketch, sketch.plan(scores, sketch.argmax(scores, 3, 1))


def blocks(tensor):
    """Each 16 bytes as a number."""
    data = tensor.contiguous().numpy().tobytes()
    return [int.from_bytes(data[at : at + 16], "little") for at in range(0, len(data), 16)]


def openssl_aes(key):
    """Encrypts one of `blocks`."""
    cipher = Cipher(algorithms.AES(bytes(key.tolist())), modes.ECB()).encryptor()
    return lambda block: int.from_bytes(cipher.update(block.to_bytes(16, "little")), "little")


def circuit_of(plan, realization="ring", device=CPU):
    backend = Garbled(realization, objective="size")
    return backend.circuit(plan, backend.choice(plan), device)


class Sample:
    def __init__(
        self, sketch, plan, number=0, garbling=Garbling, device=CPU, realization="ring", circuit=None
    ):
        self.circuit = circuit or circuit_of(plan, realization, device)
        self.network = Network(self.circuit, sketch.weights)
        self.garbling = garbling(self.network, sketch.weights, seed(number))
        self.tables = torch.zeros(self.circuit.table_bytes, dtype=torch.uint8, device=device)
        self.encoder, self.decoder = self.garbling.encoder, self.garbling.garble(StoredTables(self.tables))
        self.offset = blocks(self.garbling._offset)[0]

    def evaluate(self, labels):
        return Evaluation(self.network, self.garbling.key).outputs(labels, StoredTables(self.tables))


def assert_same(result, expected):
    assert torch.equal(result.out_of_range, expected.out_of_range)
    assert all(map(torch.equal, result.outputs, expected.outputs))
