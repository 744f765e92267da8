import pytest
import torch

from secinfer.circuits.compare import larger, less
from tests.circuits.plain import every, wires


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 5])
def test_every_pair_of_numbers(bits, signed):
    a, b = torch.cartesian_prod(every(bits, signed), every(bits, signed)).T
    x, y = wires(a, bits), wires(b, bits)
    assert torch.equal(less(x, y, signed=signed), a < b)
    assert all(map(torch.equal, larger(x, y, signed=signed), wires(torch.maximum(a, b), bits)))
