"""Cutting a length into parts."""

from collections.abc import Iterator

from secinfer.backends.pieces import largest_piece


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def part_sizes(total: int, most: int) -> list[int]:
    """Even sizes for parts of `total` that are worth trying, from `most` down to 1."""
    sizes = [largest_piece(total, most)]
    while sizes[-1] > 1:
        sizes.append(largest_piece(total, sizes[-1] * 3 // 4))
    return sizes


def spans(total: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, total)) for first in range(0, total, size))
