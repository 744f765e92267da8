"""The online kernels against plain integers, and what they refuse. The gadgets' tests cover their meaning."""

import pytest
import torch

from secinfer.ops.library import kernels
from secinfer.ops.tables import add_packed, pack_bits
from tests.tabula.calls import calls, words


@pytest.mark.parametrize(
    ("ring", "bits"),
    [(torch.int32, b) for b in (1, 13, 32)] + [(torch.int64, b) for b in (5, 32, 33, 59, 64)],
)
@pytest.mark.parametrize("count", [0, 1, 32, 77])
def test_packing_keeps_the_low_bits_and_no_other(ring, bits, count):
    x, y = words(ring, 2, count)
    packed = pack_bits(x, bits)
    expected = sum(value % 2**bits << at * bits for at, value in enumerate(x.tolist()))
    assert packed.numpy().tobytes() == expected.to_bytes((count * bits + 31) // 32 * 4, "little")
    sums = [(a + b) % 2**bits for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert [value % 2 ** (8 * ring.itemsize) for value in add_packed(y, packed, bits).tolist()] == sums


@pytest.mark.parametrize("name", calls(torch.int32))
def test_opcheck(name):
    op = getattr(kernels, name).default
    torch.library.opcheck(op, calls(torch.int32)[name], test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("name", calls(torch.int32))
def test_arguments_that_do_not_fit_are_refused(name):
    op, arguments = getattr(kernels, name), calls(torch.int32)[name]
    for at, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            wrong = [argument.float()] + [argument[..., :-1].contiguous()] * (name != "pack_bits" and at > 0)
        elif isinstance(argument, list):
            wrong = [argument[1:], [argument[0][1:], *argument[1:]]]
        else:
            wrong = [-1, 65] * (type(argument) is int and (name, at) != ("extend_window", 6))
        for value in wrong:
            with pytest.raises(RuntimeError):
                op(*arguments[:at], value, *arguments[at + 1 :])
