import pytest
import torch

from secinfer.circuits.compare import larger, less


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 5])
def test_every_pair_of_numbers(bits, signed):
    numbers = torch.arange(1 << bits) - (signed << bits - 1)
    a, b = torch.cartesian_prod(numbers, numbers).T

    def wires(x):
        return [(x >> bit & 1).bool() for bit in range(bits)]

    assert torch.equal(less(wires(a), wires(b), signed=signed), a < b)
    assert all(map(torch.equal, larger(wires(a), wires(b), signed=signed), wires(torch.maximum(a, b))))
