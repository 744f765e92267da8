"""Every plan operation on the backend that rounds at random: its values, its range bit and its traffic."""

import pytest
import torch

from secinfer import Tabula
from secinfer.runtime import Session
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.conformance.predicted import assert_predicted
from tests.tabula import oracle

JOINT, DEALT = Tabula(), Tabula(preprocessing="dealer")
VALUE_TABLES = [Tabula(bits=8, table="value"), Tabula(table="value")]


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def conform(request):
    """Runs a plan on a backend, and checks all that holds for every plan."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    sessions = {}

    def run(backend, sketch, plan, inputs):
        session = sessions.setdefault(backend, Session(backend.on([request.param])))
        result, run, checked = oracle.assert_conforms(session, plan, sketch.weights, inputs)
        session.drop(plan)
        assert_predicted(session.backend, plan, len(inputs[0]), run)
        return result, checked

    yield run
    for session in sessions.values():
        session.close()


@pytest.mark.parametrize("backend", [JOINT, DEALT], ids=["joint", "dealer"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("ring", RINGS)
def test_every_operation(conform, backend, case, ring):
    sketch = Sketch(rounds_at_random=True)
    plan = CASES[case](sketch, RINGS[ring])
    conform(backend, sketch, plan, sketch.samples(3))


@pytest.mark.usefixtures("_every_instruction_set")
def test_some_samples_leave_their_range(conform):
    sketch = Sketch(rounds_at_random=True)
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    inputs = [x >> torch.arange(12)[:, None] % 4 for x in sketch.samples(12)]
    assert 0 < conform(JOINT, sketch, plan, inputs)[0].out_of_range.sum() < 12


@pytest.mark.parametrize("size", [1, 33, 25_000])
def test_awkward_sizes(conform, size):
    sketch = Sketch(size, rounds_at_random=True)
    plan = sketch.plan(sketch.rescale(sketch.input(size, 17), 5, rectify=True))
    conform(JOINT, sketch, plan, sketch.samples(1))


@pytest.mark.parametrize("bits", [1, 5, 8, 9, 12])
def test_lookups_at_every_index(conform, bits):
    sketch = Sketch()
    plan = sketch.plan(sketch.lookup(sketch.input(1 << bits, bits, signed=bits > 1), 2, 20))
    conform(JOINT, sketch, plan, [torch.arange(1 << bits)[None] + plan.steps[0].low])


@pytest.mark.parametrize(
    ("backend", "bits", "shift", "kept", "rectify", "blur"),
    [
        (JOINT, 29, 9, 12, True, 0),
        (JOINT, 29, 9, 13, True, 3),
        (JOINT, 29, 9, 13, False, 7),
        (JOINT, 12, 0, 2, False, 0),
        (JOINT, 31, 0, 10, True, 0),
        (JOINT, 56, 20, 21, True, 2),
        (DEALT, 29, 9, 13, True, 3),
        *((backend, 31, 7, kept, True, 0) for backend, kept in zip(VALUE_TABLES, (8, 11), strict=True)),
    ],
    ids=str,
)
def test_every_overflow_is_caught(conform, backend, bits, shift, kept, rectify, blur):
    """Each sample has one value at an edge of the range, or wrong in one high bit alone, or two such."""
    sketch = Sketch(rounds_at_random=True)
    plan = sketch.plan(sketch.rescale(sketch.input(5, bits), shift, kept, rectify, blur))
    limit, reach = 1 << kept - 1, 1 << blur >> 1
    fitting = [limit - max(reach, 1) << shift, reach - limit << shift, 0]
    wrong_bit = [sign << bit for bit in range(shift + kept, bits) for sign in (1, -1)]
    overflowing = [limit + reach << shift, -limit - max(reach, 1) << shift, *wrong_bit]
    values = [v for v in fitting + overflowing if -(1 << bits - 1) <= v < 1 << bits - 1]
    # Two equal errors would cancel in a plain XOR, and two in the top bit in a sum modulo 2^k.
    rows = [[0, 0, 0, 0, v] for v in values] + [[v, 1, v, 0, 0] for v in values]
    result, _ = conform(backend, sketch, plan, [torch.tensor(rows * 4)])
    assert result.out_of_range.tolist() == [v in overflowing for v in values] * 8


def test_the_same_overflow_in_two_layers_does_not_cancel(conform):
    sketch = Sketch()
    x = sketch.input(3, 20)
    plan = sketch.plan(sketch.rescale(x, 0, kept=19), sketch.rescale(x, 0, kept=19))
    assert conform(JOINT, sketch, plan, [torch.tensor([[0, -(1 << 19), 7]] * 50)])[0].out_of_range.all()


@pytest.mark.parametrize("backend", [JOINT, DEALT, *VALUE_TABLES], ids=str)
def test_the_rounding_is_unbiased_whatever_the_shares(conform, backend):
    """The server's share of an input is zero, so only the masks can make the rounding random."""
    sketch = Sketch(rounds_at_random=True)
    plan = sketch.plan(sketch.rescale(sketch.input(4, 10), 4, 8, rectify=True))
    values = torch.tensor([1, 20, 72, 495])
    result, _ = conform(backend, sketch, plan, [values.repeat(2500, 1)])
    assert torch.allclose(result.outputs[0].double().mean(0), values.double() / 16, atol=0.06, rtol=0)


def test_a_blurred_sign_follows_the_simulators_law(conform):
    sketch = Sketch(rounds_at_random=True)
    plan = sketch.plan(sketch.rescale(sketch.input(6, 10), 0, rectify=True, blur=3))
    values = torch.tensor([-4, -3, -1, 1, 3, 4])
    result, _ = conform(JOINT, sketch, plan, [values.repeat(2500, 1)])
    passed = (result.outputs[0] != 0).double().mean(0)
    assert torch.allclose(passed, (values.double() + 4) / 8, atol=0.06, rtol=0)
