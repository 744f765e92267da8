import pytest
import torch
from torch import nn
from torch.export import ExportedProgram

from tests.frontend.checks import assert_same, traced
from tests.frontend.zoo import Model


def test_a_usual_model_is_traced_only_once(monkeypatch):
    def forward(m, x):
        y = m.norm(m.conv(x)).relu_()
        y += m.conv(y)
        return m.drop(y.flatten(1).contiguous()).clamp_(0, 1).reshape(len(x), 2, -1).float()

    monkeypatch.delattr(ExportedProgram, "run_decompositions")
    layers = {"conv": nn.Conv2d(2, 2, 1), "norm": nn.BatchNorm2d(2), "drop": nn.Dropout(inplace=True)}
    model, x = Model(forward, **layers).eval(), torch.randn(3, 2, 4, 4)
    result = traced(model, x)
    assert result.signature.batched
    assert_same(result, model, x)


def through_a_view(y):
    y[:, :2].relu_()
    return y


def under_a_view(y):
    view = y.flatten(1)[:, 1:]
    y.relu_()
    return view


def through_one_of_two_views(y):
    view = y[:, 1:]
    y.chunk(2, 1)[0].mul_(3)
    return view


def through_an_einsum(y):
    torch.einsum("ij->ji", y).relu_()
    return y


def through_an_unsafe_chunk(y):
    y.unsafe_chunk(2, 1)[1].relu_()
    return y


def under_a_cast_to_the_same_type(y):
    view = y[:, 1:]
    y.type_as(y).relu_()
    return view


@pytest.mark.parametrize(
    "change",
    [
        through_a_view,
        under_a_view,
        through_one_of_two_views,
        through_an_einsum,
        through_an_unsafe_chunk,
        under_a_cast_to_the_same_type,
    ],
)
def test_a_change_in_place_reaches_every_view(change):
    model, x = Model(lambda m, x: change(x * 2)), torch.randn(3, 4)
    assert_same(traced(model, x), model, x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: (x * 2).gt_(0) + (x * 3).gt_(-1) + through_a_view(x * 2),
        lambda m, x: m.linear((x * 2).add_(x.double()) + through_a_view(x * 2)),
        lambda m, x: (x * 2).pow_(2) + (m.linear.bias * 2).pow_(2),
    ],
    ids=["comparison", "wider operand", "power"],
)
def test_a_change_in_place_keeps_its_type_and_its_operands(forward):
    model, x = Model(forward, linear=nn.Linear(4, 4)), torch.randn(3, 4)
    assert_same(traced(model, x), model, x)
