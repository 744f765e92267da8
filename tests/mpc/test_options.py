"""Prepared samples, public weights and the cost model, for both protocols."""

import random
from dataclasses import replace

import pytest
import torch

from secinfer import Quad, Trio
from secinfer.backends.mpc.compiling import compiled
from secinfer.backends.mpc.formats import P1, Form, Format
from secinfer.backends.mpc.layers import Adder, RescaleLayer
from secinfer.ops.geometry import Geometry
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Session
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.conformance.predicted import assert_predicted
from tests.mpc.views import Cluster, small_model

MIXED = ["sums_and_moves", "maxima", "argmax", "residual_block", "signs", "matrix_products", "lookups"]
both = pytest.mark.parametrize("protocol", [Trio, Quad])


def assert_right(result, plan, weights, inputs):
    expected = Simulator(plan, weights)(inputs)
    assert torch.equal(result.out_of_range, expected.out_of_range)
    assert all(torch.equal(a, b) for a, b in zip(result.outputs, expected.outputs, strict=True))


@both
@pytest.mark.parametrize("weights", ["secret", "public"])
@pytest.mark.parametrize(
    ("case", "ring"),
    [*((case, "32-bit") for case in MIXED), ("sums_and_moves", "64-bit"), ("residual_block", "64-bit")],
)
def test_calls_are_right_and_cost_what_was_predicted(protocol, weights, ring, case):
    sketch, backend = Sketch(), protocol(weights=weights, adder="ripple")
    plan, session = CASES[case](sketch, RINGS[ring]), Session(backend)
    inputs = sketch.samples(5)
    result, run = session.run(plan, sketch.weights, inputs)
    assert_right(result, plan, sketch.weights, inputs)
    assert_predicted(backend, plan, 5, run)

    preparing = session.prepare(plan, sketch.weights, 5)
    result, run = session.run(plan, sketch.weights, inputs)
    session.close()
    assert_right(result, plan, sketch.weights, inputs)
    assert_predicted(backend, plan, 5, run, preparing)


@both
def test_public_weights_send_fewer_bytes(protocol):
    plan = CASES["residual_block"](Sketch(), RINGS["32-bit"])
    secret, public = (protocol(weights=weights).predict(plan, 64) for weights in ("secret", "public"))
    assert public.offline.bytes < secret.offline.bytes
    assert public.online.bytes < secret.online.bytes


@both
def test_prepared_samples_serve_in_any_grouping_and_any_conversation(monkeypatch, protocol):
    monkeypatch.setattr(protocol, "piece", lambda *_: 3)
    plan, weights, inputs = small_model(zero=False, samples=9)
    cluster = Cluster(protocol(), plan, weights)
    stock = cluster.prepare(7) + cluster.prepare(2)
    for sample in stock:
        sizes = {
            name: sum(x.untyped_storage().nbytes() for x in held.values()) for name, held in sample.items()
        }
        assert sizes == protocol().prepared_bytes(plan)
    random.Random(0).shuffle(stock)
    for group in (slice(0, 1), slice(1, 4), slice(4, 9)):
        some = [x[group] for x in inputs]
        assert_right(cluster.infer(some, stock[group]), plan, weights, some)


@both
def test_no_two_prepared_samples_share_a_seed(protocol):
    cluster = Cluster(protocol(), *small_model(zero=True, samples=1)[:2])
    stock = cluster.prepare(3) + cluster.prepare(3)
    for name in protocol.servers:
        keys = torch.cat([sample[name]["keys"] for sample in stock])
        assert len(keys.unique(dim=0)) == len(keys)
    assert len(torch.stack([sample["client"]["seed"] for sample in stock]).unique(dim=0)) == len(stock)


@both
@pytest.mark.parametrize("weights", ["secret", "public"])
@pytest.mark.parametrize(("rectify", "blur"), [(True, 3), (False, 3), (True, 0)])
def test_key_bits_follow_the_simulators_law(protocol, weights, rectify, blur):
    """The weight is even, so that a public one leaves the mask's low bits at zero."""
    sketch, draws = Sketch(rounds_at_random=True), 4000
    product = sketch.linear(sketch.input(1, 14), Geometry.dense(1, 1, 1), 4, bias=False)
    sketch.weights["w0"].fill_(4)
    sketch.steps[product] = replace(sketch.steps[product], bits=18, norm_bits=3)
    rounded = sketch.rescale(product, 4, kept=10, rectify=rectify, blur=blur)
    plan = sketch.plan(sketch.add((rounded,), (1 << 20,)))
    values = torch.tensor(
        [-8192, -2070, -2050, -2033, -700, -17, -9, -1, 0, 2, 7, 16, 999, 2030, 2047, 2060, 8191]
    )
    inputs = [values.repeat_interleave(draws)[:, None]]
    results = (
        Cluster(protocol(weights, key_bits=8), plan, sketch.weights).infer(inputs),
        Simulator(plan, sketch.weights)(inputs),
    )
    for secure, simulated in zip(
        *((r.outputs[0][:, 0] + r.out_of_range).view(-1, draws) for r in results), strict=True
    ):
        (outcomes, counts), (wanted, expected) = (
            secure.unique(return_counts=True),
            simulated.unique(return_counts=True),
        )
        assert torch.equal(outcomes, wanted)
        assert (counts - expected).abs().max() < 0.07 * draws


@pytest.mark.parametrize(
    "option", [{"weights": "open"}, {"adder": "fast"}, {"key_bits": 1}, {"key_bits": 8.0}], ids=str
)
def test_unknown_options_are_refused(option):
    with pytest.raises(ValueError, match="must be"):
        Quad(**option)


@pytest.mark.parametrize("shift", range(6, 13))
def test_a_tree_of_carries_takes_three_rounds(shift):
    """Beside the opening, the selection and the widening."""
    formats = Format(Form.SUM, 28), Format(Form.FACTOR, 28)
    script = compiled(Trio.protocol, RescaleLayer(Adder.PREFIX, *formats, shift, 13, 28, True))
    assert sum(message.sender == P1 for _, message in script.messages) == 3 + 3


@pytest.mark.parametrize("bits", [5, 6, 9, 14, 17, 18, 23, 33, 34, 49, 52, 62])
def test_a_tree_of_carries_takes_a_borrow_any_distance(bits):
    """Below a power of two, the masked value and its mask agree in all the bits that a borrow must cross."""
    sketch = Sketch()
    plan = sketch.plan(sketch.not_negative(sketch.input(2 * bits - 1, bits)))
    powers = 1 << torch.arange(bits - 1)
    x = torch.cat([powers - 1, -powers, -powers[-1:] * 2]).repeat(32, 1)
    (y,) = Cluster(Trio(adder="prefix"), plan, {}).infer([x]).outputs
    assert torch.equal(y, (x >= 0).long())
