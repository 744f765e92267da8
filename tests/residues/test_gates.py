"""The gates on real labels, for every prime and on every instruction set."""

import pytest
import torch

from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base, first_primes
from secinfer.backends.garbled.residues.moduli import PRIMES, ciphertext_rows
from secinfer.backends.garbled.residues.program import Tracer
from secinfer.ops.library import instruction_set, instruction_sets
from secinfer.ops.residues import Gate
from tests.residues.layer import GarbledLayer, assert_gives, run_garbled


def traced(gadget, base, operands=1):
    tracer = Tracer()
    tracer.store(gadget(*(x for at in range(operands) for x in tracer.load(base, operand=at))))
    return tracer.finish()


@pytest.mark.parametrize("prime", PRIMES)
def test_a_projection_to_every_prime(prime):
    x, others = torch.arange(130) % prime, [p for p in PRIMES if p != prime]
    program = traced(lambda x: [x.project(p, lambda v: v**3 + 1) for p in others], Base([prime]))
    assert program.rows == (prime - 1) * sum(map(ciphertext_rows, others))
    assert_gives(run_garbled(program, Base([prime]), [x]), x**3 + 1)


@pytest.mark.parametrize("prime", PRIMES)
def test_half_gates(prime):
    x, y = torch.randint(prime, (2, 300), generator=torch.Generator().manual_seed(prime))
    base = Base([prime])
    assert steps.product(base).cost.ciphertexts == 2 * (prime - 1)
    assert_gives(run_garbled(steps.product(base), base, [x, y]), x * y)
    assert_gives(run_garbled(traced(lambda x: [x * x], base), base, [x]), x * x)


@pytest.mark.parametrize(("small", "large"), [(2, 3), (2, 31), (5, 7), (3, 127)])
def test_mixed_modulus_half_gates(small, large):
    x, base = torch.arange(small * large).repeat(3), Base([small, large])
    program = traced(lambda y, x: [(x + 2) * (y + 1)], base)
    assert program.cost.ciphertexts == large - 1 + 2 * (small - 1)
    assert_gives(run_garbled(program, base, [x]), (x + 2) * ((x + 1) % small))


def test_only_labels_past_128_bits_take_two_rows():
    assert [p for p in PRIMES[:16] if ciphertext_rows(p) > 1] == [31, 37, 41, 43]


@pytest.mark.parametrize("name", instruction_sets())
def test_every_instruction_set_makes_the_same_bytes(name):
    base, x = Base([2, 3, 19, 31]), torch.arange(-21, 22) * 40
    expected = GarbledLayer(steps.relu(base), base, [x])
    with instruction_set(name):
        layer = GarbledLayer(steps.relu(base), base, [x])
    assert torch.equal(layer.table, expected.table)
    assert torch.equal(layer.labels_out.residues, expected.labels_out.residues)
    assert_gives(layer.result, x.relu())


def test_a_table_in_parts_equals_the_whole():
    base, x = first_primes(4), torch.arange(-50, 50)
    layer = GarbledLayer(steps.relu(base), base, [x])
    table, whole = layer.table.clone(), layer.call
    layer.table.zero_()
    layer.zeros_out, layer.labels_out = layer.empty(), layer.empty()
    for tile in range(0, len(table), 3):
        layer.call = whole._replace(table=layer.table[tile : tile + 3], first=16 * tile)
        layer.garble()
        layer.evaluate()
    assert torch.equal(layer.table, table)
    assert_gives(layer.result, x.relu())


@pytest.mark.parametrize(
    ("kind", "column", "value"),
    [
        (Gate.LOAD, 0, 99),
        (Gate.LOAD, 1, 9),
        (Gate.LOAD, 1, 128),
        (Gate.LOAD, 2, -1),
        (Gate.LOAD, 2, 1 << 20),
        (Gate.LOAD, 5, 200),
        (Gate.LOAD, 6, 0),
        (Gate.STORE, 5, 200),
        (Gate.AFFINE, 5, 7),
        (Gate.PROJECT, 5, 1 << 20),
        (Gate.KEY, 0, Gate.AFFINE),
        (Gate.PROJECT, 0, Gate.AFFINE),
    ],
)
def test_a_gate_that_reaches_outside_its_tensors_is_refused(kind, column, value):
    base = first_primes(3)
    layer = GarbledLayer(steps.relu(base), base, [torch.arange(5)])
    gates = layer.call.gates.clone()
    gates[gates[:, 0].tolist().index(kind), column] = value
    layer.call = layer.call._replace(gates=gates)
    with pytest.raises(RuntimeError, match=r"is invalid|the gates take"):
        layer.evaluate()


def test_digits_past_their_prime_read_no_further_than_the_table():
    base = first_primes(3)
    layer = GarbledLayer(steps.sign(base), base, [torch.arange(16)])
    layer.labels.residues.fill_(255)
    layer.evaluate()
    with pytest.raises(AssertionError):
        _ = layer.result
