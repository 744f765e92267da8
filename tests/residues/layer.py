"""One layer of gates on residues, garbled from a seed, with both sides' material in reach."""

import torch

from secinfer.backends.garbled.residues.labels import draw_offsets
from secinfer.backends.garbled.residues.moduli import label_digits
from secinfer.crypto.generator import Generator
from secinfer.ops import aes, residues
from secinfer.ops.garbling import TABLE_TILE, GateCall, Labels
from tests.garbled.sample import seed


class Secrets:
    """The garbler's offsets, and labels under them."""

    def __init__(self, number=0):
        self.generator = Generator(seed(number))
        self.round_keys = aes.expand_key(self.generator.uniform([16], torch.uint8))
        self.offset = self.generator.uniform([2], torch.int64) | torch.tensor([1, 0])
        self.offsets = draw_offsets(self.generator, self.offset)

    def step(self, prime):
        return self.offsets[prime, : label_digits(prime), None].long()

    def residues(self, base, *operands):
        """The labels of zero, and those of the values."""
        zeros, labels = [], []
        for x in operands:
            for p in base.primes:
                zeros.append(self.generator.uniform([label_digits(p), len(x)], torch.int32).long() % p)
                labels.append((zeros[-1] + x % p * self.step(p)) % p)
        return [torch.cat(parts).to(torch.uint8) if parts else None for parts in (zeros, labels)]

    def wires(self, bits):
        if not bits:
            return None, None
        zeros = self.generator.uniform([len(bits), len(bits[0]), 2], torch.int64)
        return zeros, zeros ^ torch.stack(bits)[..., None] * self.offset

    def read_residues(self, base, zeros, labels):
        """Each prime's value, after checking every digit."""
        values = {}
        for p, span in base.spans.items():
            difference = (labels[span].long() - zeros[span]) % p
            assert labels[span].max() < p
            assert zeros[span].max() < p
            assert torch.equal(difference, difference[0] * self.step(p) % p)
            values[p] = difference[0]
        return values

    def read_wires(self, zeros, labels):
        bits = (zeros ^ labels)[..., 0] & 1
        assert torch.equal(zeros ^ labels, bits[..., None] * self.offset)
        return list(bits)


class GarbledLayer:
    """Takes what `run_plain` does, and `result` is what that gives."""

    def __init__(self, program, base, operands=(), wires=(), index=None, number=0, first_tweak=0):
        self.program, self.secrets = program, Secrets(number)
        self.elements = len([*operands, *wires][0]) if index is None else index.shape[1]
        self.zeros, self.labels = (
            Labels(None, *pair)
            for pair in zip(self.secrets.wires(wires), self.secrets.residues(base, *operands), strict=True)
        )
        self.table = torch.zeros(
            -(-self.elements // TABLE_TILE), program.rows, TABLE_TILE, 2, dtype=torch.int64
        )
        self.call = GateCall(
            program.gates, self.secrets.round_keys, first_tweak, self.table, 0, self.elements, index
        )
        self.zeros_out, self.labels_out = self.empty(), self.empty()
        self.garble()
        self.evaluate()

    def empty(self):
        wires = torch.zeros(self.program.wires, self.elements, 2, dtype=torch.int64)
        return Labels(None, wires, torch.zeros(self.program.base.digits, self.elements, dtype=torch.uint8))

    def garble(self):
        residues.garble(self.secrets.offsets, self.program.functions, self.call, self.zeros, self.zeros_out)

    def evaluate(self):
        residues.evaluate(self.program.functions, self.call, self.labels, self.labels_out)

    @property
    def result(self):
        bits = self.secrets.read_wires(self.zeros_out.wires, self.labels_out.wires)
        return bits, self.secrets.read_residues(
            self.program.base, self.zeros_out.residues, self.labels_out.residues
        )


def run_garbled(*arguments, **options):
    return GarbledLayer(*arguments, **options).result


def bits_of(x, count):
    return [x >> i & 1 for i in range(count)]


def assert_gives(result, y, bits=0):
    """The first wires are that many bits of y, and all residues are y's."""
    wires, residues = result
    assert bits or residues
    assert len(wires) >= bits
    assert all(map(torch.equal, wires[:bits], bits_of(y, bits)))
    for p, residue in residues.items():
        assert torch.equal(residue, y % p), p
