"""The online kernels against plain integers, and what they refuse. The gadgets' tests cover their meaning."""

import pytest
import torch

from secinfer.ops.library import kernels
from secinfer.ops.tables import add_packed, double_table, pack_bits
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


@pytest.mark.parametrize("bits", [1, 4, 5, 7])
def test_a_doubled_table_compares_with_one_more_bit(bits):
    def tables(masks, bits):
        below = torch.arange(max(32, 1 << bits)) < masks[:, None]
        return (below.view(len(masks), -1, 32).long() << torch.arange(32)).sum(2).int()

    masks = torch.arange(2 << bits)
    lower, tops = tables(masks % (1 << bits), bits), (masks >> bits).int()
    arguments = lower, torch.zeros_like(lower), tops, bits
    assert torch.equal(double_table(*arguments), tables(masks, bits + 1))
    torch.library.opcheck(
        kernels.double_table.default, arguments, test_utils=("test_schema", "test_faketensor")
    )
    with pytest.raises(RuntimeError):
        double_table(lower, lower[1:], tops, bits)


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
