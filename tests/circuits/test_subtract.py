"""Circuits on plain Boolean tensors, for every pair of 7-bit numbers."""

import pytest
import torch

from secinfer.circuits.subtract import PrefixSubtractor, RippleSubtractor
from secinfer.circuits.wire import all_set
from tests.circuits.plain import wires

WIDTH = 7
A, B = torch.cartesian_prod(torch.arange(2**WIDTH), torch.arange(2**WIDTH)).T
DIFFERENCE = (A - B) % 2**WIDTH


@pytest.mark.parametrize("circuit", [RippleSubtractor, PrefixSubtractor])
@pytest.mark.parametrize("position", range(WIDTH))
def test_subtractor(circuit, position):
    subtractor = circuit(wires(A, WIDTH), wires(B, WIDTH))
    assert torch.equal(subtractor.difference(position), wires(DIFFERENCE, WIDTH)[position])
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
    inputs = [Depth(0)] * 32
    assert RippleSubtractor(inputs, inputs).borrow(32) == 32
    assert PrefixSubtractor(inputs, inputs).borrow(32) == 6
