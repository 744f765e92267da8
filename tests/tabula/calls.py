"""Random arguments for each of Tabula's online kernels."""

import math

import torch


def words(ring, *shape):
    random = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(-(1 << 63), (1 << 63) - 1, shape, generator=random).to(ring)


def calls(ring, count=301):
    x, y, *parts = words(ring, 7, count)
    wide, bits = 8 * ring.itemsize - 3, torch.int32
    return {
        "pack_bits": (x, wide),
        "add_packed": (x, words(bits, (count * wide + 31) // 32).view(torch.uint8), wide),
        "truncate": (x, y, 9),
        "read_table": (x, words(ring, count, 2, 32), 5),
        "compare_digits": (x, words(bits, count, 3, 4), 2, 20, True),
        "sum_table": (x, words(bits, count, 4), words(ring, 2, 256), 7, True),
        "extend_window": (x, y, words(bits, count), parts, 1, 13, 4, 20, True),
    }
