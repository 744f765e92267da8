"""Softmax, normalisation and embeddings keep their stated bounds over their whole declared range."""

import math

import pytest
import torch

from secinfer.frontend.graph import Empty, Normalize, Origin
from secinfer.plan.program import Input, Plan
from secinfer.plan.simulator import Simulator
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.normalize import normalize
from secinfer.quant.proof import Interval
from secinfer.quant.softmax import log_softmax, row_bound, softmax
from secinfer.quant.tokens import one_hot

pytestmark = pytest.mark.parametrize("at_random", [False, True], ids=["nearest", "random"])


def argument(plan, size, bits, unit=1.0, signed=True):
    return plan.emit(Input, [], size, Fixed(0, unit, Interval.of_width(bits, signed), signed, False))


def run(plan, y, *inputs):
    """The real result and the range bits. Every value on the way must fit its proven width."""
    result = Simulator(Plan(tuple(plan.steps), tuple(range(len(plan.steps)))), plan.weights)(inputs)
    for step, values in zip(plan.steps, result.outputs, strict=True):
        assert step.low <= values.min() <= values.max() < step.low + 2**step.bits
    return result.outputs[y.at].double() * y.unit, result.out_of_range


def awkward_rows(length, bits):
    """At every magnitude: noise, one outlier, equal values, and the two ends of the range."""
    generator, top = torch.Generator().manual_seed(0), 2 ** (bits - 1)
    scales = 2 ** torch.linspace(0, bits, 300)[:, None]
    noise = torch.randn(300, length, generator=generator)
    outliers = torch.cat([scales, noise[:, 1:] * 20], 1)
    rows = torch.cat([noise * scales, outliers, -outliers, noise * 9 - scales, noise * 0 + scales, noise * 0])
    return rows.round().long().clamp(-top, top - 1)


@pytest.mark.parametrize(
    ("length", "bits", "step", "unit"), [(128, 14, 2**-6 / 3, 2**-11), (5, 6, 0.25, 2**-4)]
)
def test_softmax(at_random, length, bits, step, unit):
    plan, x = Emitter(64, at_random, 7), awkward_rows(length, bits)
    y = softmax(plan, argument(plan, length, bits, step), None, length, Empty.UNDEFINED, unit)
    (shares, out_of_range), exact = run(plan, y, x), (x.double() * step).softmax(1)
    assert not out_of_range.any()
    assert ((shares - exact).abs() <= unit * (4 + 2 * length * exact)).all()
    assert shares.abs().sum(1).max() <= row_bound(y, length) * y.unit


@pytest.mark.parametrize("empty", Empty)
def test_masked_softmax(at_random, empty):
    plan, x, unit = Emitter(64, at_random, 7), awkward_rows(3, 13), 2**-10
    hidden = torch.randint(3, x.shape, generator=torch.Generator().manual_seed(0))
    y = softmax(plan, argument(plan, 3, 13, 2**-7), argument(plan, 3, 2, signed=False), 3, empty, unit)
    shares, out_of_range = run(plan, y, x, hidden)
    exact = (x.double() / 2**7).masked_fill(hidden > 0, -torch.inf).softmax(1)
    assert torch.equal(out_of_range, (hidden > 0).all(1) & (empty is Empty.UNDEFINED))
    exact = exact.nan_to_num(1 / 3 if empty is Empty.UNIFORM else 0)
    assert ((shares - exact).abs() <= unit * (4 + 6 * exact)).all()


def test_log_softmax(at_random):
    plan, x, unit = Emitter(64, at_random, 7), awkward_rows(200, 13), 2**-7
    logs, out_of_range = run(plan, log_softmax(plan, argument(plan, 200, 13, 2**-5), 200, unit), x)
    assert not out_of_range.any()
    assert (logs - (x.double() / 2**5).log_softmax(1)).abs().max() <= 4 * unit


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize(
    ("length", "bits", "epsilon", "floor"), [(192, 21, 1e-12, 0.1), (64, 12, 1e-3, 0.0), (3, 8, 0.0, 0.05)]
)
def test_normalize(at_random, centered, length, bits, epsilon, floor):
    plan, x, step, unit = Emitter(64, at_random, 7), awkward_rows(length, bits), 2**-8, 2**-8
    node = Normalize((0,), length, Origin("", ""), length, epsilon, centered)
    y = normalize(plan, argument(plan, length, bits, step), node, floor, unit, 1.25 * math.sqrt(length))
    result, out_of_range = run(plan, y, x)
    rows = (x.double() - centered * x.double().mean(1, keepdim=True)) * step
    deviations = (rows.square().mean(1, keepdim=True) + epsilon).sqrt()
    assert not out_of_range[deviations[:, 0] >= floor * 1.2].any()
    assert out_of_range[deviations[:, 0] < floor / 3].all()
    # The input is exact here, so only the mean is rounded.
    allowed = (1 + (rows / deviations).abs()) * (2 * unit + 2 * step / deviations * centered)
    assert ((result - rows / deviations).abs() <= allowed)[~out_of_range].all()


@pytest.mark.parametrize("centered", [False, True])
def test_normalize_values_whose_squares_no_ring_holds(at_random, centered):
    length, bits, unit = 768, 34, 2**-10
    plan, x = Emitter(62, at_random, 7), awkward_rows(length, bits)
    node = Normalize((0,), length, Origin("", ""), length, 0.0, centered)
    y = normalize(plan, argument(plan, length, bits), node, 2.0**10, unit, 1.25 * math.sqrt(length))
    result, out_of_range = run(plan, y, x)
    rows = x.double() - centered * x.double().mean(1, keepdim=True)
    deviations = rows.square().mean(1, keepdim=True).sqrt()
    assert not out_of_range[deviations[:, 0] >= 2**11].any()
    allowed = (1 + (rows / deviations).abs()) * (2 * unit + 2 * 2**8 / deviations)
    assert ((result - rows / deviations).abs() <= allowed)[~out_of_range].all()


@pytest.mark.parametrize(
    ("tokens", "bits", "signed"), [(1, 1, False), (50, 6, False), (300, 10, True), (9000, 14, False)]
)
def test_an_id_that_a_cheating_client_sends_is_one_hot_or_out_of_range(at_random, tokens, bits, signed):
    plan = Emitter(64, at_random, 7)
    x = argument(plan, 1, bits, signed=signed)
    ids = torch.arange(x.bounds.low, x.bounds.high + 1)
    ids = ids[(ids % (1 + tokens // 200) == 0) | ((ids - tokens).abs() < 3)]
    vectors, out_of_range = run(plan, one_hot(plan, x, tokens), ids[:, None])
    assert torch.equal(out_of_range, (ids < 0) | (ids >= tokens))
    assert torch.equal(
        vectors[~out_of_range], (ids[~out_of_range, None] == torch.arange(vectors.shape[1])).double()
    )
