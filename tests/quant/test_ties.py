"""Scores that saturate keep their class."""

import warnings

import pytest
import torch

import secinfer
from secinfer.frontend import trace
from tests.api.helpers import noise
from tests.frontend.checks import assert_same, kinds, traced
from tests.frontend.zoo import Model


def scores(seed):
    """Each sample has the same scores in another order. The best three all round to 1 after a sigmoid."""
    return torch.tensor([-9.0, -5, 0, 8, 10, 12])[noise(32, 6, seed=seed).argsort(1)]


@pytest.mark.parametrize("last", [torch.sigmoid, lambda x: 2 * torch.tanh(x / 2) + 1])
def test_a_clear_lead_survives_the_last_function(last):
    with secinfer.compile(Model(lambda m, x: last(x)), scores(0)) as secure:
        assert torch.equal(secure(scores(1)).argmax(1), scores(1).argmax(1))


def test_it_survives_with_no_calibration_too():
    secure = secinfer.compile(Model(lambda m, x: x.sigmoid()))
    secure.simulate(torch.tensor([[-9.0, -5, -2, -1, 0, 12], [-9, -5, -3, -1, 1, 12]]))
    with pytest.warns(UserWarning, match="might tie"):
        assert torch.equal(secure.simulate(scores(0)).argmax(1), scores(0).argmax(1))
    with warnings.catch_warnings(action="error"):
        secure.simulate(scores(1))


def test_scores_that_do_not_saturate_get_no_more_bits():
    x = scores(0) / 10
    steps = secinfer.compile(Model(lambda m, x: x.sigmoid()), x).simulate(x) * 2**12
    assert torch.equal(steps, steps.round())


@pytest.mark.parametrize("last", [torch.sigmoid, lambda x: x.softmax(1), lambda x: x.log_softmax(1).exp()])
def test_an_argmax_is_taken_before_what_keeps_the_order(last):
    assert kinds(trace(Model(lambda m, x: last(x)), [scores(0)], {}, argmax=True)) == ["Input", "Argmax"]


@pytest.mark.parametrize("last", [torch.sin, lambda x: (-x).sigmoid(), lambda x: x.softmax(1)])
def test_and_after_anything_else(last):
    model, x = Model(lambda m, x: last(x).argmax(2)), noise(8, 4, 5)
    assert_same(traced(model, x), model, x)
