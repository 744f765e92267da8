"""Tabula's kernels. csrc/tables/items.h has the formulas.

A table of bits is int32, 32 entries to a word, and entry e is an XOR share of e < mask. `one` is true for the
party that holds the public constants.
"""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from secinfer.ops.library import fakes, kernels


class Reading(IntEnum):
    """What `extend_window` gives. As in csrc/tables/items.h."""

    VALUE = 0
    RECTIFIED = 1
    NOT_NEGATIVE = 2


def packed_bytes(count: int, bits: int) -> int:
    return (count * bits + 31) // 32 * 4


def table_words(bits: int) -> int:
    return max(1, (1 << bits) // 32)


def pack_bits(words: Tensor, bits: int) -> Tensor:
    """The low bits of each word, end to end as bytes. No other bit gets out."""
    packed: Tensor = kernels.pack_bits.default(words, bits)
    return packed


def add_packed(words: Tensor, packed: Tensor, bits: int) -> Tensor:
    """Each word plus its packed counterpart, in [0, 2^bits)."""
    sums: Tensor = kernels.add_packed.default(words, packed, bits)
    return sums


def truncate(shares: Tensor, masks: Tensor, shift: int) -> Tensor:
    """(shares + masks) >> shift, as unsigned words."""
    truncated: Tensor = kernels.truncate.default(shares, masks, shift)
    return truncated


def read_table(opened: Tensor, tables: Tensor, bits: int) -> Tensor:
    """[elements, functions] from tables of [elements, functions, 2^bits]."""
    entries: Tensor = kernels.read_table.default(opened, tables, bits)
    return entries


def double_table(tables: Tensor, crossed: Tensor, top_bits: Tensor, bits: int) -> Tensor:
    """From tables for masks of that many bits to those with one more on top.

    `crossed` has shares of each party's top bits times the other's tables.
    """
    doubled: Tensor = kernels.double_table.default(tables, crossed, top_bits, bits)
    return doubled


def compare_digits(opened: Tensor, tables: Tensor, low: int, bits: int, one: bool) -> tuple[Tensor, Tensor]:
    """Shares of whether each digit of bits [low, low + bits) is below the mask's, and whether it is equal.

    `tables` is [elements, digits, words]. Both results are [elements, digits], lowest digit first, but a
    single digit has no second one.
    """
    results: tuple[Tensor, Tensor] = kernels.compare_digits.default(opened, tables, low, bits, one)
    return results


def sum_table(
    opened: Tensor, tables: Tensor, mirrored: Tensor, bits: int, one: bool
) -> tuple[Tensor, Tensor]:
    """Shares of each f(opened - mask) or its negative, and XOR shares of which, from tables of bits.

    `mirrored` is [functions, 2 * 2^bits], with f(-j) in column j.
    """
    results: tuple[Tensor, Tensor] = kernels.sum_table.default(opened, tables, mirrored, bits, one)
    return results


def extend_window(
    opened: Tensor,
    truncated: Tensor,
    flipped: Tensor,
    parts: Sequence[Tensor],
    reading: Reading,
    kept: int,
    reach: int,
    checked_bits: int,
    one: bool,
) -> tuple[Tensor, Tensor]:
    """Shares of the reading in the whole ring, and residues that are equal at both parties if it is right."""
    results: tuple[Tensor, Tensor] = kernels.extend_window.default(
        opened, truncated, flipped, parts, int(reading), kept, reach, checked_bits, one
    )
    return results


@fakes("pack_bits")
def _pack_bits(words: Tensor, bits: int) -> Tensor:
    return words.new_empty(packed_bytes(words.numel(), bits), dtype=torch.uint8)


@fakes("add_packed", "truncate")
def _alike(words: Tensor, other: Tensor, bits: int) -> Tensor:
    return torch.empty_like(words)


@fakes("read_table")
def _read_table(opened: Tensor, tables: Tensor, bits: int) -> Tensor:
    return opened.new_empty(tables.shape[:2])


@fakes("double_table")
def _double_table(tables: Tensor, crossed: Tensor, top_bits: Tensor, bits: int) -> Tensor:
    return tables.new_empty(top_bits.numel(), table_words(bits + 1))


@fakes("compare_digits")
def _compare_digits(opened: Tensor, tables: Tensor, *options: int) -> tuple[Tensor, Tensor]:
    count, digits, _ = tables.shape
    return tables.new_empty(count, digits), tables.new_empty(count, digits if digits > 1 else 0)


@fakes("sum_table")
def _sum_table(opened: Tensor, tables: Tensor, mirrored: Tensor, *options: int) -> tuple[Tensor, Tensor]:
    return opened.new_empty(opened.numel(), mirrored.shape[0]), tables.new_empty(opened.numel())


@fakes("extend_window")
def _extend_window(opened: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return torch.empty_like(opened), torch.empty_like(opened)
