"""A table's secret offset, which the two parties draw bit by bit.

The paper multiplies two one-hot vectors, for 2^2b products. Here the table for "e < mask" doubles with each
bit of the mask, for two transfers a bit and about 2^b bits each way. Every other table follows from it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.tabula.pair import Alone, Choices
from secinfer.ops.tables import double_table


def below_table(pair: Alone, mask: Sequence[Choices], count: int) -> Tensor:
    """XOR shares of e < mask for every e, from the mask's bits, lowest first."""
    table = mask[0].bits if mask else torch.zeros(count, 1, dtype=torch.int32)
    for level, bit in enumerate(mask[1:], 1):
        crossed = pair.cross(bit, table, min(1 << level, 32), xor=True)
        table = double_table(table, crossed, bit.bits, level)
    return table


def compose(bits: Tensor, places: Sequence[int] = ()) -> Tensor:
    """From shares of [bits, count] to shares of the numbers. The lowest is first, unless `places` differ."""
    shifts = torch.tensor(places or range(len(bits)), dtype=bits.dtype)[:, None]
    return (bits << shifts).sum(0, dtype=bits.dtype)


def truncating(pair: Alone, mask: Tensor, shift: int) -> Tensor:
    """What to add to a share before the shift, so that the result is masked, and rounded without bias.

    The parties' low bits sum to 2^shift - 1 and are uniform, whatever the shares that they are added to.
    """
    if not shift:
        return mask
    return pair.zero(len(mask), mask.dtype).add_(mask << shift).add_(pair.one * ((1 << shift) - 1))
