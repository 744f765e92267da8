"""Circuits on plain Boolean tensors, for every pair of 7-bit numbers."""

import pytest
import torch

from secinfer.circuits.subtract import PrefixSubtractor, RippleSubtractor
from secinfer.circuits.wire import all_set

WIDTH = 7
A, B = torch.cartesian_prod(torch.arange(2**WIDTH), torch.arange(2**WIDTH)).T
DIFFERENCE = (A - B) % 2**WIDTH


def bits(x):
    return [x >> i & 1 == 1 for i in range(WIDTH)]


@pytest.mark.parametrize("circuit", [RippleSubtractor, PrefixSubtractor])
@pytest.mark.parametrize("position", range(WIDTH))
def test_subtractor(circuit, position):
    subtractor = circuit(bits(A), bits(B))
    assert torch.equal(subtractor.difference(position), bits(DIFFERENCE)[position])
    assert torch.equal(subtractor.borrow(position + 1), A % (2 << position) < B % (2 << position))
    assert torch.equal(
        all_set([~wire for wire in subtractor.overflow(position)]), DIFFERENCE >> position == 0
    )


class Depth(int):
    """A wire that only counts the ANDs in sequence behind it."""

    def __xor__(self, other):
        return Depth(max(self, other))

    def __and__(self, other):
        return Depth(max(self, other) + 1)

    def __invert__(self):
        return self


def test_depths():
    wires = [Depth(0)] * 32
    assert RippleSubtractor(wires, wires).borrow(32) == 32
    assert PrefixSubtractor(wires, wires).borrow(32) == 6
