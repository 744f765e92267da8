"""Every plan operation on every backend, ring, instruction set and device.

A new backend joins `BACKENDS`.
"""

import pytest
import torch

from secinfer import Garbled, Quad, Trio
from secinfer.ops import queue
from secinfer.ops.library import instruction_sets
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Session
from tests.conformance import reference
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.conformance.predicted import assert_predicted

BACKENDS = [
    Trio(adder="ripple"),
    Trio(adder="prefix"),
    Quad(),
    Garbled("ring"),
    Garbled("boolean"),
    Garbled("crt", objective="size"),
]
DEVICES = {"cpu": ["cpu"], "cuda": ["cuda:0"]}

every_case = pytest.mark.parametrize("case", CASES)
every_ring = pytest.mark.parametrize("ring", RINGS)


@pytest.fixture(scope="module", params=DEVICES)
def devices(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "FEWEST_DEVICE_ELEMENTS", 1)  # or these small circuits would stay on the CPU
        yield DEVICES[request.param]


@pytest.fixture(scope="module", params=BACKENDS, ids=str)
def session(request, devices):
    session = Session(request.param.on(devices), "threads")
    yield session
    session.close()


def skip_large_tables(request, backend, plan):
    """The ring runs everything. The others have larger tables, which only the fastest AES is given."""
    if isinstance(backend, Garbled) and backend.realization != "ring":
        fastest = instruction_sets()[-1]
        is_fastest = request.node.callspec.params.get("_every_instruction_set") == fastest
        if backend.planned(plan).circuit.table_bytes > (250e6 if is_fastest else 2e6):
            pytest.skip("its tables are too large for a quick test")


def assert_conforms(session, sketch, plan, inputs):
    expected = Simulator(plan, sketch.weights)(inputs)
    result, run = session.run(plan, sketch.weights, inputs)
    session.drop(plan)
    assert_predicted(session.backend, plan, len(inputs[0]), run)
    assert torch.equal(result.out_of_range, expected.out_of_range)
    for output, wanted in zip(result.outputs, expected.outputs, strict=True):
        assert torch.equal(output, wanted)
    return result, run


@every_case
@every_ring
@pytest.mark.usefixtures("_every_instruction_set")
def test_simulator_equals_unbounded_integers(case, ring):
    sketch = Sketch()
    plan = CASES[case](sketch, RINGS[ring])
    inputs = sketch.samples(7)
    result = Simulator(plan, sketch.weights)(inputs)
    for sample in range(7):
        expected = reference.run(plan, sketch.weights, [x[sample] for x in inputs])
        assert result.out_of_range[sample] == (expected is None)
        zeros = [[0] * plan.steps[output].size for output in plan.outputs]
        assert [y[sample].tolist() for y in result.outputs] == (expected or zeros)


@every_case
@every_ring
@pytest.mark.usefixtures("_every_instruction_set")
def test_backend_equals_simulator(request, session, case, ring):
    sketch = Sketch()
    plan = CASES[case](sketch, RINGS[ring])
    skip_large_tables(request, session.backend, plan)
    samples = 1 if isinstance(session.backend, Garbled) else 7  # it takes each sample on its own
    assert_conforms(session, sketch, plan, sketch.samples(samples))


@every_ring
@pytest.mark.parametrize("size", [1, 31, 33, 65, 1023, 1024, 1025, 2100])
@pytest.mark.usefixtures("_every_instruction_set")
def test_awkward_sizes(request, session, ring, size):
    sketch = Sketch(size)
    plan = sketch.plan(sketch.rescale(sketch.input(size, 2 * RINGS[ring]), 5, rectify=True))
    skip_large_tables(request, session.backend, plan)
    assert_conforms(session, sketch, plan, sketch.samples(1))


@every_ring
def test_some_samples_leave_their_range(session, ring):
    sketch = Sketch()
    plan = CASES["residual_block"](sketch, RINGS[ring])
    inputs = [x >> torch.arange(40)[:, None] % 4 for x in sketch.samples(40)]
    result, _ = assert_conforms(session, sketch, plan, inputs)
    assert 0 < result.out_of_range.sum() < 40


@pytest.mark.parametrize("rectify", [False, True])
@pytest.mark.parametrize(("bits", "shift", "kept"), [(30, 9, 12), (12, 0, 2), (13, 5, 8), (60, 20, 14)])
def test_every_overflow_is_caught(session, bits, shift, kept, rectify):
    """Each sample has one value at an edge of the range, or wrong in one high bit alone, or two such."""
    sketch = Sketch()
    inner = sketch.rescale(sketch.input(5, bits), shift, kept, rectify)
    plan = sketch.plan(sketch.dense(inner, 2, 4))
    half, limit = 1 << shift >> 1, 1 << shift + kept - 1
    fitting = [limit - half - 1, -limit - half, 0]
    wrong_bit = [sign << bit for bit in range(shift + kept, bits) for sign in (1, -1)]
    overflowing = [limit - half, -limit - half - 1, *wrong_bit]
    values = [v for v in fitting + overflowing if -(1 << bits - 1) <= v < 1 << bits - 1]
    # Two equal errors would cancel in a plain XOR, and two in the top bit in a sum modulo 2^k.
    rows = [[0, 0, 0, 0, v] for v in values] + [[v, 1, v, 0, 0] for v in values]
    result, _ = assert_conforms(session, sketch, plan, [torch.tensor(rows)])
    assert result.out_of_range.tolist() == [v in overflowing for v in values] * 2


def test_the_same_overflow_in_two_layers_does_not_cancel(session):
    sketch = Sketch()
    x = sketch.input(3, 20)
    plan = sketch.plan(sketch.rescale(x, 0, kept=19), sketch.rescale(x, 0, kept=19))
    result, _ = assert_conforms(session, sketch, plan, [torch.tensor([[0, -(1 << 19), 7]]).repeat(50, 1)])
    assert result.out_of_range.all()


def test_only_the_top_bit_wrong_is_caught_every_time(session):
    sketch = Sketch()
    # With no rounding, the width is exactly the input's, and its lowest value differs from 0 in one bit.
    plan = sketch.plan(sketch.rescale(sketch.input(3, 31), 0, kept=10, rectify=True))
    result, _ = assert_conforms(session, sketch, plan, [torch.tensor([[0, -(1 << 30), 7]]).repeat(200, 1)])
    assert result.out_of_range.all()


@every_case
def test_traffic_does_not_depend_on_the_secrets(request, session, case):
    sketch = Sketch()
    plan = CASES[case](sketch, RINGS["32-bit"])
    skip_large_tables(request, session.backend, plan)
    inputs = sketch.samples(3)
    _, random = assert_conforms(session, sketch, plan, inputs)
    sketch.weights = {name: torch.zeros_like(weight) for name, weight in sketch.weights.items()}
    _, zeros = assert_conforms(session, sketch, plan, [torch.zeros_like(x) for x in inputs])
    assert random.online.bytes > 0
    for phase in ("offline", "online"):
        costs = getattr(random, phase), getattr(zeros, phase)
        assert len({(cost.bytes, cost.rounds) for cost in costs}) == 1
