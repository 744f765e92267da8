"""The simulator's law for `Rescale.random` and `Rescale.blur`."""

import pytest
import torch

from secinfer.plan import codec
from secinfer.plan.simulator import Simulator
from tests.conformance.plans import Sketch

DRAWS = 20_000


def simulate(values, seed=0, **options):
    """[values, DRAWS] results, and how often each value is out of range."""
    sketch = Sketch(rounds_at_random=True)
    plan = codec.decode(codec.encode(sketch.plan(sketch.rescale(sketch.input(1, 20), **options))))
    result = Simulator(plan, {})([torch.tensor(values).repeat_interleave(DRAWS)[:, None]], seed)
    return result.outputs[0].view(-1, DRAWS), result.out_of_range.view(-1, DRAWS).double().mean(1)


def test_it_rounds_to_a_neighbour_without_bias():
    values = torch.tensor([-(1 << 19), -17, -1, 0, 3, 8, 31, (1 << 19) - 1])
    y, _ = simulate(values.tolist(), shift=4)
    assert ((y - values[:, None] / 16).abs() < 1).all()
    assert torch.allclose(y.double().mean(1), values.double() / 16, atol=0.015, rtol=0)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (simulate([5], seed, shift=4)[0] for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_blurred_relu_errs_only_within_its_reach():
    values = torch.tensor([-100, -4, -3, -1, 1, 3, 4, 100])
    y, _ = simulate(values.tolist(), shift=0, kept=10, rectify=True, blur=3)
    assert ((y == 0) | (y == values[:, None])).all()
    assert (y != 0).double().mean(1).tolist() == pytest.approx(((values + 4) / 8).clamp(0, 1), abs=0.015)


def test_a_blurred_check_is_in_doubt_only_within_its_reach():
    _, flagged = simulate([-516, -515, -509, -508, 508, 509, 515, 516], shift=0, kept=10, blur=3)
    assert (8 * flagged).tolist() == pytest.approx([8, 7, 1, 0, 0, 1, 7, 8], abs=0.1)
    assert flagged[[0, 3, 4, 7]].tolist() == [1, 0, 0, 1]
