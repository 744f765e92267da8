"""Garbles and evaluates a list of gates, the same for every element of a layer.

A kernel has registers for Boolean wires, and one for the bit planes of an arithmetic label. A gate is four
int32: kind, wire, a, b. A table is int64 [tiles, rows, TABLE_TILE, 2], with the same bytes on any device.
"""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

from secinfer.ops.library import fake_in_place, kernels

MOST_PLANES = 64
TABLE_TILE = 16


class Gate(IntEnum):
    """As in csrc/garbling/job.h."""

    LOAD = 0  # wire = the source's wire a, of the element that row b of the index names, or its own if b < 0
    STORE = 1  # the result's wire a = wire
    PUBLIC = 2  # wire = bit a of row b of the index
    XOR = 3  # wire = a ^ b
    NOT = 4  # wire = ~a
    AND = 5  # wire = a & b, in two rows
    HASH = 6  # wire = the hash of a's label, which is no label itself
    LOAD_LABEL = 7  # label = the source's digits modulo 2^b
    CLEAR_LABEL = 8  # label = 0 modulo 2^b
    STORE_LABEL = 9  # the result's digits = label modulo 2^b
    PLANE = 10  # wire = plane a of the label's b planes
    ADD = 11  # label += 2^a wire modulo 2^b, in b - a - 1 rows
    SUBTRACT = 12  # label -= 2^a wire, likewise


class Labels(NamedTuple):
    """A whole layer's labels, in any of three forms."""

    digits: Tensor | None = None  # a ring tensor [128, elements], so that digits pass for a batch's samples
    wires: Tensor | None = None  # int64 [bits, elements, 2], lowest bit first
    residues: Tensor | None = None  # uint8 [digits, elements], which only `secinfer.ops.residues` takes


class GateCall(NamedTuple):
    """Gates for the elements from `first` on, as far as the table reaches."""

    gates: Tensor
    round_keys: Tensor
    first_tweak: int  # row r of element e is padded under the tweak (e, first_tweak + r)
    table: Tensor
    first: int
    elements: int
    index_rows: Tensor | None  # int32 [rows, elements]; a position outside the source reads zero


def garble(offset: Tensor, call: GateCall, source: Labels, result: Labels) -> None:
    """Fill the table, and the result's zero labels. `offset` is int64 [MOST_PLANES, 2]: its bit planes."""
    kernels.garble.default(offset, *call, source.digits, source.wires, result.digits, result.wires)


def evaluate(call: GateCall, source: Labels, result: Labels) -> None:
    kernels.evaluate.default(*call, source.digits, source.wires, result.digits, result.wires)


fake_in_place("garble", "evaluate")
