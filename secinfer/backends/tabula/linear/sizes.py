"""Cutting a length into parts."""

from collections.abc import Iterator


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def even(total: int, most: int) -> int:
    """The size of parts that are as few as parts of `most` would be, and as small as they can be."""
    return divide_up(total, divide_up(total, most))


def part_sizes(total: int, most: int) -> list[int]:
    """Even sizes for parts of `total` that are worth trying, from `most` down to 1."""
    sizes = [even(total, most)]
    while sizes[-1] > 1:
        sizes.append(even(total, sizes[-1] * 3 // 4))
    return sizes


def spans(total: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, total)) for first in range(0, total, size))
