"""Stages: straight-line programs that the kernel runs for every element, a tile at a time.

Registers are counted in rows. A bit plane, which is one bit of every element, takes one row, and a word
takes a row for each of its bits. Buffers are tensors: int32 or int64 with a word for each element, or uint8
holding rows. An instruction is eight int32: opcode, target, a, b, c, d, e, f.
"""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from secinfer.ops.library import fakes, kernels

DIGEST_OUTPUT = 0


class Opcode(IntEnum):
    """As in csrc/jobs.h."""

    LOAD = 0  # target = the words of buffer a
    STORE = 1  # the words of buffer a = target
    READ = 2  # target = b rows of buffer a, from row e of the segment of d rows that starts at row c
    WRITE = 3  # the reverse
    RANDOM = 4  # target = b rows of draw c under key a
    CLEAR = 5  # target = b rows of zeros
    PACK = 6  # target = the low b bits of word a, in b rows
    UNPACK = 7  # the reverse
    TRANSPOSE = 8  # word a to its bit planes, lowest first, or the reverse
    SPREAD = 9  # target = plane a as a word, 0 or 1
    AFFINE = 10  # target = a * (c, d) + (e, f), with constants in halves, low first
    FIELD = 11  # target = b bits of a, from bit c
    ADD = 12  # words: a + b
    SUBTRACT = 13  # a - b
    MULTIPLY = 14  # a * b
    MULTIPLY_ADD = 15  # a + b * c
    COPY = 16  # planes: a
    NOT = 17  # ~a
    XOR = 18  # a ^ b
    AND = 19  # a & b
    XOR_AND = 20  # a ^ (b & c)
    DIGEST = 21  # digest += the inner product over GF(2^64) of b rows at target with draw c under key a


def row_bytes(elements: int, word_bits: int) -> int:
    """The size of one row in a buffer."""
    return (elements + word_bits - 1) // word_bits * (word_bits // 8)


def run_stage(
    program: Tensor,
    inputs: Sequence[Tensor],
    round_keys: Tensor,
    nonce: int,
    elements: int,
    word_bits: int,
    outputs: list[int],
) -> list[Tensor]:
    """Buffers are numbered inputs first. An output is a count of rows, -32 or -64 for words, or, last of all,
    `DIGEST_OUTPUT`.

    Each line of `round_keys` is the keys of one unit of `elements` elements. A buffer holds the units end to
    end, so a unit's rows do not depend on which others run with it.
    """
    made: list[Tensor] = kernels.stage.default(
        program, inputs, round_keys, nonce, elements, word_bits, outputs
    )
    return made


@fakes("stage")
def _stage(
    program: Tensor,
    inputs: list[Tensor],
    round_keys: Tensor,
    nonce: int,
    elements: int,
    word_bits: int,
    outputs: list[int],
) -> list[Tensor]:
    units = round_keys.shape[0] if round_keys.dim() > 1 else 1
    return [
        round_keys.new_empty(units * kind * row_bytes(elements, word_bits))
        if kind > 0
        else round_keys.new_empty(
            units * elements if kind else 1, dtype=torch.int32 if kind == -32 else torch.int64
        )
        for kind in outputs
    ]
