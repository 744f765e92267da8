"""A table's secret offset, which the two parties draw bit by bit.

The paper multiplies two one-hot vectors, for 2^2b products. Here the table for "e < mask" doubles with each
bit of the mask, for two transfers a bit and about 2^b bits each way. Every other table follows from it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.tabula.pair import Alone, Choices


def table_words(bits: int) -> int:
    return max(1, (1 << bits) // 32)


def below_table(pair: Alone, mask: Sequence[Choices], count: int) -> Tensor:
    """XOR shares of e < mask for every e, from the mask's bits, lowest first.

    With a new top bit a, the table t becomes a | t where e's top bit is clear, and a & t where it is set.
    """
    table = mask[0].bits if mask else torch.zeros(count, 1, dtype=torch.int32)
    for level, bit in enumerate(mask[1:], 1):
        entries = 1 << level
        upper = pair.cross_bits(bit, table, min(entries, 32)).bitwise_xor_(table * bit.bits)
        lower = (table ^ upper).bitwise_xor_(-bit.bits)
        if entries < 32:
            table = lower.bitwise_and_((1 << entries) - 1).add_(upper.bitwise_left_shift_(entries))
        else:
            table = torch.cat([lower, upper], 1)
    return table


def compose(bits: Tensor) -> Tensor:
    """From shares of [bits, count], lowest first, to shares of the numbers."""
    powers = torch.arange(len(bits), dtype=bits.dtype)[:, None]
    return (bits << powers).sum(0, dtype=bits.dtype)


def truncating(pair: Alone, mask: Tensor, shift: int) -> Tensor:
    """What to add to a share before the shift, so that the result is masked, and rounded without bias.

    The parties' low bits sum to 2^shift - 1 and are uniform, whatever the shares that they are added to.
    """
    if not shift:
        return mask
    return pair.zero(len(mask), mask.dtype).add_(mask << shift).add_(pair.one * ((1 << shift) - 1))
