"""Garbles and evaluates gates on residue wires, the same for every element of a layer.

A label modulo an odd prime is a list of digits, of which the first is its colour. A label modulo 2 is a
Boolean label. Tables, tweaks, wires and the index are as in `secinfer.ops.garbling`.
"""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

from secinfer.ops.garbling import GateCall, Labels
from secinfer.ops.library import fake_in_place, kernels

MODULI = 128


class Gate(IntEnum):
    """As in csrc/residues/job.h. Each works modulo its instruction's `modulus`."""

    LOAD_WIRE = 0  # target = the source's wire c, of the element that row d of the index names, if d >= 0
    STORE_WIRE = 1  # the result's wire c = a
    LOAD = 2  # target = the source's digits from row c on, likewise
    STORE = 3  # the result's digits from row c on = a
    AFFINE = 4  # target = c a + d b + e
    AND = 5  # target = a & b, in two rows
    KEY = 6  # a is the key of the gates below, each of which takes a ciphertext for all its values but one
    PROJECT = 7  # target = f(key), where f starts at c in `functions`
    GARBLER_HALF = 8  # target = -m f(key), where m is the colour of b's label of zero
    EVALUATOR_HALF = 9  # target = (b + m) a, where b = f(key)


KEYED = (Gate.PROJECT, Gate.GARBLER_HALF, Gate.EVALUATOR_HALF)


class Instruction(NamedTuple):
    kind: Gate
    modulus: int
    target: int = 0  # this, a and b are the first words of registers
    a: int = 0
    b: int = 0
    c: int = 0
    d: int = 0
    e: int = 0


def garble(offsets: Tensor, functions: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
    """Fill the table, and the result's zero labels.

    `offsets` is uint8 [MODULI, 128]: row p is the offset modulo p, and row 0 the Boolean one.
    """
    _run(offsets, functions, call, source, result)


def evaluate(functions: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
    _run(None, functions, call, source, result)


def _run(offsets: Tensor | None, functions: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
    kernels.residue_gates.default(
        offsets, functions, *call, source.wires, source.residues, result.wires, result.residues
    )


fake_in_place("residue_gates")
