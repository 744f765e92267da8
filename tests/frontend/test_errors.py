"""What cannot run securely is refused in one error that says where."""

import dataclasses
import inspect
import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from secinfer.errors import UnsupportedModelError
from tests.frontend.checks import assert_same, traced
from tests.frontend.zoo import Model


class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 4), Model(lambda m, x: x.sort(1).values), nn.BatchNorm1d(4), nn.Dropout(0.5)
        )

    def forward(self, x):
        x = self.layers(x)
        if x.sum() > 0:
            x = -x
        x = x.topk(4).values.relu()
        return self.square(x)

    def square(self, x):
        return x.cumprod(1)


def line_of(text):
    lines, first = inspect.getsourcelines(Faulty)
    return f"test_errors.py:{first + next(at for at, line in enumerate(lines) if text in line)}"


def problems(model, *args):
    with pytest.raises(UnsupportedModelError) as caught:
        traced(model, *args)
    return [line.removeprefix("  - ") for line in str(caught.value).splitlines() if line.startswith("  - ")]


def test_one_error_lists_every_problem(capfd, recwarn):
    expected = [
        f"Faulty ({line_of('if x.sum()')}): branches",
        f"layers.1 ({line_of('x.sort')}): sort",
        f"layers.2 ({line_of('self.layers(x)')}): ",
        f"layers.3 ({line_of('self.layers(x)')}): ",
        f"Faulty ({line_of('topk')}): topk",
        f"Faulty ({line_of('cumprod')}): cumprod",
    ]
    found = problems(Faulty(), torch.randn(3, 4))
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected
    assert all("model.eval()" in line for line in found[2:4])
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    assert logging.root.manager.disable == logging.NOTSET


def loops(m, x):
    while x.abs().max() > 0.1:
        x = x / 2
    return x


def counts_calls(m, x):
    m.order += 1
    return x


def remembers(m, x):
    previous, m.previous = getattr(m, "previous", 0), x[0]
    return x - previous


@dataclasses.dataclass
class Box:
    value: torch.Tensor


ORDER = torch.tensor([3, 1, 0, 2])
REFUSED = {
    "loop": (loops, "branches"),
    "branch_on_weight": (lambda m, x: x if m.w[0] > 0 else -x, "branches"),
    "cond": (lambda m, x: torch.cond(x.sum() > 0, lambda y: y * 2, lambda y: y * 3, (x,)), "branches"),
    "weight_as_number": (lambda m, x: x * m.w[0].item(), "reads a tensor's value"),
    "weight_as_size": (lambda m, x: x[:, : m.order[0]], "test_errors.py:"),
    "attribute_as_number": (lambda m, x: x * float(m.plain), "reads a tensor's value"),
    "attribute_as_option": (lambda m, x: torch.add(x, x, alpha=m.plain), "value"),
    "numpy": (lambda m, x: x + x.numpy().tolist()[0][0], "reads a tensor's value"),
    "index_in_buffer": (lambda m, x: x[:, m.order], "indices is secret"),
    "shape_from_weights": (lambda m, x: x[:, :1] + m.w[m.w > 0], "shape depends"),
    "shape_from_data": (lambda m, x: x.nonzero().float().cumprod(0), "cumprod"),
    "noise": (lambda m, x: x + torch.randn(4), "random"),
    "channel_dropout": (lambda m, x: F.dropout1d(x, training=True), "model.eval()"),
    "batch_statistics": (lambda m, x: F.batch_norm(x, None, None, training=True), "own statistics"),
    "state": (counts_calls, "changes order"),
    "state_in_python": (remembers, "different results"),
    "weight_as_exponent": (lambda m, x: x.abs() ** m.w[0], "Python number"),
    "index_in_attribute": (lambda m, x: x[:, m.plain.long()[None]], "indices is secret"),
    "index_in_global": (lambda m, x: x[:, torch.tensor(ORDER)], "indices is secret"),
    "index_from_weights": (lambda m, x: x[:, torch.arange(4) * (m.w > 0)], "indices is secret"),
    "bits_of_integers": (lambda m, x: ((x > 0).long() & 1).float(), "only on Booleans"),
    "infinity_outside_softmax": (lambda m, x: x.masked_fill(x > 0, -torch.inf), "infinite"),
    "rounding": (lambda m, x: x.long().float(), "int64"),
    "arithmetic_on_indices": (lambda m, x: x.argmax(1).float() + 1, "indices of a maximum"),
    "infinite_constant": (lambda m, x: F.pad(x, (1, 1), value=-torch.inf), "infinite"),
    "unknown_result": (lambda m, x: Box(x), "returns a Box"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    forward, reason = REFUSED[name]
    model = Model(forward, w=(4,), order=torch.tensor([3, 1, 0, 2]))
    model.plain = torch.tensor(3.0)
    assert any(reason in line for line in problems(model, torch.randn(3, 4)))


def test_integer_arithmetic_could_wrap():
    (problem,) = problems(Model(lambda m, x: (x + x).float()), torch.ones(2, 3, dtype=torch.uint8))
    assert "uint8" in problem


def test_train_mode_is_fine_where_it_changes_nothing():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Dropout(0), nn.BatchNorm1d(3).eval()), torch.randn(3, 4)
    assert_same(traced(model, x), model, x)


def test_changing_an_argument_warns():
    model, x = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3)), -torch.ones(3, 4)
    with pytest.warns(UserWarning, match="changes an argument"):
        result = traced(model, x)
    assert (x == -1).all()
    assert_same(result, model, torch.randn(3, 4))


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ((torch.ones(3, 5),), ValueError),
        ((torch.ones(3, 4, dtype=torch.int64),), ValueError),
        ((torch.ones(3, 4), torch.ones(3, 4)), TypeError),
    ],
)
def test_arguments_that_the_model_refuses(args, error):
    with pytest.raises(error, match="model itself refuses") as caught:
        traced(nn.Linear(4, 2), *args)
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize("args", [(), (Box(torch.ones(3, 4)),), (torch.ones(3, 4).numpy(),)])
def test_arguments_that_are_not_tensors(args):
    with pytest.raises(TypeError, match="tensor"):
        traced(nn.Identity(), *args)


@pytest.mark.parametrize("mixes_samples", [False, True])
def test_a_trace_that_differs_from_the_model_is_refused(mixes_samples):
    def forward(m, x):
        y = x - x.mean(0) if mixes_samples else x
        return y.relu() if torch.compiler.is_exporting() else -y

    with pytest.raises(UnsupportedModelError, match="another result than the model itself"):
        traced(Model(forward), torch.randn(4, 6))
