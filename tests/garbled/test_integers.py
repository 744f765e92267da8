"""Secret integer tensors in both forms, really garbled, against torch's own arithmetic."""

import math
import operator

import pytest
import torch

from secinfer import ProtocolAbort, RangeError, SecinferError, garbling
from secinfer.garbling import IntegerCircuit, Integers, select, to_bits, to_residues
from tests.circuits.plain import every

FORMS = {"bits": lambda x: x, "residues": lambda x: to_residues(x, 24)}
MATRIX = torch.tensor([[3, -8], [0, 7], [-1, 5], [2, 2]]).repeat(4, 1)
BYTE = Integers([4], 8)


def ends(kind, count=40):
    low, high = kind.bounds
    x = torch.randint(low, high, (count - 4,), generator=torch.Generator().manual_seed(kind.bits))
    return torch.cat([x, torch.tensor([low, high, 1, max(low, -1)])])


def assert_equal(results, expected):
    assert len(results) == len(expected)
    for at, (y, wanted) in enumerate(zip(results, expected, strict=True)):
        assert torch.equal(y, wanted.long()), at


def in_both_forms(x, y):
    return [
        *(x + y, x - y, x * y, x * -11, 5 - y, -x + 3, x**5, y**2, x**0),
        *((x * y).sum(0), x.sum(), x.reshape(2, -1)[1, 2::3], (x * y).reshape(-1, 16) @ MATRIX),
    ]


def in_bits_alone(x, y):
    orders = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
    divisor = y | 1
    return [
        *(order(x, other) for order in orders for other in (y, -2)),
        *(x & y, x | y, x ^ y, 5 & x, x // divisor, x % divisor, y // (x * 2 + 1), x // 3, x % -3),
        *(~x, ~y, 100 // divisor, -7 % divisor),
    ]


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_pair_in_either_form(form, signed):
    def function(x, y):
        a, b = FORMS[form](x), FORMS[form](y)
        return [*in_both_forms(a, b), select(x < y, a, b), select(y > 1, -9, a)]

    x, y = every(4)[:, None], every(3, signed)
    circuit = IntegerCircuit(function, Integers(x.shape, 4), Integers(y.shape, 3, signed))
    assert_equal(circuit(x, y), [*in_both_forms(x, y), x.minimum(y), torch.where(y > 1, -9, x)])


@pytest.mark.parametrize("signed", [False, True])
def test_every_pair_in_what_only_bits_can_do(signed):
    x, y = every(4)[:, None], every(3, signed)
    circuit = IntegerCircuit(in_bits_alone, Integers(x.shape, 4), Integers(y.shape, 3, signed))
    assert_equal(circuit(x, y), in_bits_alone(x, y))


def test_dashs_gadgets():
    def function(x, y):
        a, b = (to_residues(z, base=[2, 3, 5, 7]) for z in (x, y))
        return a.not_negative(), a.relu(), a.sign(), a.halve(), a.maximum(b), a.maximum(-2), a.scaled(2)

    x, y = every(5)[:, None], every(3)
    results = IntegerCircuit(function, Integers(x.shape, 5), Integers(y.shape, 3))(x, y)
    assert_equal(
        results, [x >= 0, x.relu(), 2 * (x >= 0) - 1, -(-x // 2), x.maximum(y), x.clamp(min=-2), x + 2 >> 2]
    )


def test_the_widest_integers():
    kind = Integers([40], 64)
    x, y = ends(kind), ends(kind).flip(0) | 1
    circuit = IntegerCircuit(
        lambda x, y: (x * y, x - y, x // y, x % y, x < y, to_bits(to_residues(x))), kind, kind, wrap=True
    )
    assert_equal(circuit(x, y), [x * y, x - y, x // y, x % y, x < y, x])


def test_residues_hold_more_than_an_int64_on_the_way():
    kind = Integers([40], 40)
    circuit = IntegerCircuit(lambda x: to_bits((r := to_residues(x, 90)) * (r + 1) - r**2, 40), kind)
    assert torch.equal(circuit(ends(kind)), ends(kind))


def test_wrapping_is_modulo_the_bits_or_the_base():
    kind, x = Integers([256], 8, signed=False), every(8, signed=False)
    circuit = IntegerCircuit(
        lambda x: (x**3 + 9, to_residues(x, base=[2, 3, 5, 11]) ** 3 + 9), kind, wrap=True
    )
    assert_equal(circuit(x), [(x**3 + 9) % 256, (x**3 + 9) % 330])


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: 0 * x + x // x, 1, 0),
        (lambda x: to_bits(to_residues(x), 4), 7, 8),
        (lambda x: to_bits(to_residues(x), 4), -8, -9),
        (lambda x: to_bits(to_residues(x), 20, signed=False), 127, -1),
    ],
)
def test_a_zero_divisor_or_a_value_that_does_not_fit_raises(function, good, bad):
    circuit = IntegerCircuit(function, BYTE)
    assert circuit(torch.full([4], good)).tolist() == [good] * 4
    with pytest.raises(RangeError, match="divisor was zero, or a value did not fit"):
        circuit(torch.tensor([good, good, bad, good]))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: to_residues(x) * to_residues(x), ValueError, "too small"),
        (lambda x: to_residues(x, 127) ** 200, ValueError, "127 bits"),
        (lambda x: to_residues(x, base=[3, 5]), ValueError, "too small"),
        (lambda x: to_residues(x, base=[3, 6, 101]), ValueError, "not coprime"),
        (lambda x: to_residues(x, base=[86, 3]), ValueError, "unsafe"),
        (lambda x: to_residues(x, 9) + to_residues(x, 20), ValueError, "bases differ"),
        (lambda x: to_residues(x) + x, TypeError, "do not mix"),
        (lambda x: to_residues(x) == 1, TypeError, "Only Bits"),
        (lambda x: to_residues(x, 90) ** 10, ValueError, "int64"),
        (lambda x: x**10**9, ValueError, "int64"),
        (lambda x: x**-1, ValueError, "exponent"),
        (lambda x: x * 0.5, TypeError, "Python integer"),
        (lambda x: x // 0, ZeroDivisionError, "zero"),
        (lambda x: x + x[:3], ValueError, "broadcast"),
        (lambda x: x @ MATRIX, ValueError, "shapes"),
        (lambda x: x[:0], ValueError, "empty"),
        (lambda x: x if x > 0 else -x, TypeError, "branch"),
        (lambda x: select(x, x, 0), TypeError, "zeros and ones"),
        (lambda x: 3, TypeError, "must return"),
    ],
)
def test_a_function_that_cannot_be_garbled_is_refused_with_the_reason(function, error, message):
    with pytest.raises(error, match=message):
        IntegerCircuit(function, BYTE)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: to_residues(x).maximum(100), "too small"),
        (lambda x: (x > 0) * 7, "cannot hold the constant 7"),
        (lambda x: select(x > 0, x, 300), "cannot hold the constant 300"),
    ],
)
def test_wrapping_loses_neither_a_comparison_nor_a_constant(function, message):
    with pytest.raises(ValueError, match=message):
        IntegerCircuit(function, BYTE, wrap=True)


def test_a_secret_stays_in_its_own_circuit():
    kept = []
    IntegerCircuit(lambda x: kept.append(x) or x, BYTE)
    with pytest.raises(ValueError, match="only while"):
        kept[0] + 1
    with pytest.raises(ValueError, match="different circuits"):
        IntegerCircuit(lambda x: x + kept[0], BYTE)


@pytest.mark.parametrize(
    ("shape", "bits"), [([0], 8), (4, 8), ([1 << 31], 8), ([4], 1), ([4], 65), ([4], 8.0)]
)
def test_an_impossible_input_is_refused(shape, bits):
    with pytest.raises(ValueError, match="must be"):
        Integers(shape, bits)


def test_the_separate_steps_and_their_guards():
    circuit, x = IntegerCircuit(lambda x: to_residues(x, 16) ** 2, BYTE), torch.tensor([1, -128, 127, 0])
    tables, input_owner, result_owner = circuit.garble()
    for wrong, error in (x + 1, RangeError), (x[:3], ValueError), (x.float(), TypeError):
        with pytest.raises(error, match="Input 0"):
            input_owner.encode(wrong)
    answer = circuit.evaluate(tables, input_owner.encode(x))
    assert torch.equal(result_owner.decode(answer), x**2)
    assert tables.rows.nbytes == garbling.predict(circuit).total.size
    with pytest.raises(ProtocolAbort):
        result_owner.decode(answer ^ 2)
    with pytest.raises(SecinferError, match="garble another"):
        input_owner.encode(x)


def test_ables_ratios_follow_from_the_rows():
    costs, ratios = garbling.operation_costs(16), garbling.equivalent_ratios(16, "size")
    rows = {name: {form: cost.rows for form, cost in forms.items()} for name, forms in costs.items()}
    assert rows["add"] == rows["subtract"] == {"boolean": 30, "crt": 0}
    assert (rows["xor"], rows["and"], rows["compare"]) == ({"boolean": 0}, {"boolean": 32}, {"boolean": 32})
    assert ratios["add"] == (rows["composition"]["boolean"] / 30, rows["decomposition"]["crt"] / 30)
    assert ratios["select"] == (math.inf, math.inf)  # as ABLE finds, bits are cheaper for that
    assert garbling.equivalent_ratios(16)["add"].composition > 0
