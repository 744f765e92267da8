"""Runs a list of gates against a counter."""

from collections.abc import Iterable
from typing import NamedTuple

from secinfer.backends.garbled.residues.moduli import ciphertext_rows, label_digits
from secinfer.ops.residues import KEYED, Gate, Instruction


class Cost(NamedTuple):
    ciphertexts: int = 0
    rows: int = 0  # of 16 bytes; a ciphertext takes one, or two if its label does not fit
    garbler_blocks: int = 0  # of AES
    evaluator_blocks: int = 0
    garbler_digits: int = 0  # that are moved, added, packed or unpacked; a Boolean label has none
    evaluator_digits: int = 0


def count(gates: Iterable[Instruction]) -> Cost:
    costs, key = [Cost()], 0
    for gate in gates:
        key = gate.modulus if gate.kind is Gate.KEY else key
        costs.append(_cost(gate.kind, gate.modulus, key))
    return Cost(*map(sum, zip(*costs, strict=True)))


def _cost(kind: Gate, modulus: int, key: int) -> Cost:
    boolean = modulus == 2 and kind not in (Gate.LOAD, Gate.STORE)
    digits = 0 if boolean else label_digits(modulus)
    if kind is Gate.AND:
        return Cost(2, 2, 8, 4)
    if kind is Gate.KEY:
        return Cost(0, 0, key, 1, 2 * key * digits, digits)
    if kind in KEYED:
        rows, drawn = (key - 1) * ciphertext_rows(modulus), 1 if boolean else 2
        passes = 2 if kind is Gate.EVALUATOR_HALF else 1
        return Cost(key - 1, rows, rows + drawn, drawn, 2 * key * digits, passes * digits)
    return Cost(garbler_digits=digits, evaluator_digits=digits)
