"""A newcomer's slips get an answer that says what to write instead."""

import warnings

import pytest
import torch

import secinfer
from tests.api.helpers import X, mlp


def test_moving_the_module_is_not_taken_for_moving_the_parties(secure):
    with pytest.warns(UserWarning, match="device=") as caught:
        assert secure.to("meta") is secure
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert secure.to("cpu").double().float() is secure
    assert torch.equal(secure(X), secure.simulate(X))


@pytest.mark.parametrize(("option", "given"), [("backend", secinfer.Trio), ("quant", secinfer.ScaleQuant)])
def test_a_class_in_place_of_an_object(option, given):
    with pytest.raises(TypeError, match=rf"write {option}={given.__name__}\(\)"):
        secinfer.compile(mlp(), X, **{option: given})


def test_an_array_in_place_of_a_tensor(secure):
    with pytest.raises(TypeError, match=r"torch\.as_tensor"):
        secure(X.numpy())


def test_a_batch_in_place_of_its_size_is_not_printed_out(secure):
    with pytest.raises(ValueError, match=r"^samples must be a positive whole number, not .{,40}$"):
        secure.prepare(X)
