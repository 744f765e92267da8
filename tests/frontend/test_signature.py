"""Arguments and results keep the model's own structure and types."""

import collections
import copy

import pytest
import torch
from torch import nn

from secinfer.errors import UnsupportedModelError
from secinfer.frontend import trace
from tests.frontend.checks import assert_same, kinds, run, traced
from tests.frontend.zoo import CASES, Model

Pair = collections.namedtuple("Pair", ["sum", "extra"])


class Nested(nn.Module):
    def forward(self, parts, mode, *, scale=1.0):
        total = parts["a"] + parts["b"][0] * scale
        return {"pair": Pair(total if mode == "sum" else -total, None), "count": 2}


def nested(batch, mode="sum", width=3, dtype=torch.float32):
    return {"a": torch.randn(batch, width, dtype=dtype), "b": [torch.randn(batch, width), None]}, mode


@pytest.fixture(scope="module")
def nested_trace():
    return traced(Nested(), *nested(2), scale=2.0)


def test_nested_arguments_and_results(nested_trace):
    assert_same(nested_trace, Nested(), *nested(5), scale=2.0)
    assert isinstance(run(nested_trace, *nested(1), scale=2.0)["pair"], Pair)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (nested(2), {}),
        (nested(2), {"scale": 3.0}),
        (nested(2), {"scale": 2}),
        (nested(2), {"scale": torch.tensor(2.0)}),
        (nested(2, mode="other"), {"scale": 2.0}),
        (nested(2, width=4), {"scale": 2.0}),
        (nested(2, dtype=torch.float64), {"scale": 2.0}),
        (({"a": torch.ones(2, 3), "b": [torch.ones(3, 3), None]}, "sum"), {"scale": 2.0}),
        (({"a": torch.ones(()), "b": [1.0, None]}, "sum"), {"scale": 2.0}),
    ],
)
def test_other_calls_do_not_match(nested_trace, args, kwargs):
    assert not nested_trace.signature.matches(args, kwargs)


def test_an_input_keeps_its_key_when_passed_by_keyword():
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    assert traced(model, x).graph.nodes[0].origin == traced(model, input=x).graph.nodes[0].origin


def test_strided_and_aliased_inputs():
    model, x = Model(lambda m, x, y: (x - 2 * y).T), torch.randn(3, 8, requires_grad=True).T[::2]
    result = traced(model, x, x)
    assert not any(rows.requires_grad for rows in result.signature.flatten((x, x), {}))
    assert run(result, x, x).is_contiguous()
    assert_same(result, model, x, x + 1)


@pytest.mark.parametrize(
    ("weights", "inputs"),
    [
        (torch.float64, torch.float64),
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.bfloat16),
        (torch.float32, torch.float64),
        (torch.float32, torch.float16),
        (torch.float64, torch.bfloat16),
    ],
)
def test_floating_types(weights, inputs):
    model, arguments = CASES["lenet"]()
    model, x = model.to(weights), arguments(2)[0].to(inputs)
    result = traced(model, x)
    assert result.graph.nodes[-1].weight.dtype == torch.promote_types(weights, torch.float32)
    assert result.signature.flatten((x,), {})[0].dtype == inputs
    assert not result.signature.excluded
    torch.testing.assert_close(run(result, x), model.double()(x.double()).to(inputs))


def test_integer_inputs():
    model = Model(lambda m, x, flag: m.dense(x.long().flip(1) / 255) + flag.float(), dense=nn.Linear(3, 2))
    args = torch.randint(256, (4, 3), dtype=torch.uint8), torch.rand(4, 1) > 0.5
    assert_same(traced(model, *args), model, *args)


def test_argmax_replaces_floating_outputs():
    model, x = Model(lambda m, x: (x.relu(), x.permute(1, 0, 2), x.argmax(1))), torch.randn(3, 4, 5)
    result = trace(model, (x,), {}, argmax=True)
    assert "Gather" not in kinds(result)
    assert_same(result, lambda x: (x.relu().argmax(-1), x.argmax(-1).T, x.argmax(1)), x)


@pytest.mark.parametrize(
    ("forward", "reason"), [(lambda m, x: x.sum(1), "is the batch"), (lambda m, x: x.sum(), "no classes")]
)
def test_argmax_needs_an_axis_of_classes(forward, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        trace(Model(forward), (torch.randn(3, 4),), {}, argmax=True)


def test_the_model_and_the_random_state_are_left_alone():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), torch.randn(4, 3)
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.raises(UnsupportedModelError):
        traced(model, x)
    torch.testing.assert_close(model.state_dict(), state)
    assert model.training
    assert torch.equal(torch.get_rng_state(), random_state)


def test_tracing_in_inference_mode():
    model, arguments = CASES["mlp"]()
    with torch.inference_mode():
        result = traced(model, *arguments(2))
    assert not result.graph.nodes[-1].weight.is_inference()
    assert_same(result, model, *arguments(3))


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_program(decomposed):
    model, arguments = CASES["resnet"]()
    program = torch.export.export(model, arguments(2), dynamic_shapes=({0: torch.export.Dim("batch")},))
    result = traced(program.run_decompositions() if decomposed else program, *arguments(3))
    assert result.signature.batched
    assert any(node.origin.where.startswith("4.conv1 (zoo.py:") for node in result.graph.nodes)
    assert_same(result, model, *arguments(1))


def test_an_exported_program_of_fixed_shape():
    model, arguments = CASES["mlp"]()
    program = torch.export.export(model, arguments(3))
    assert_same(traced(program, *arguments(3)), model, *arguments(3))
    with pytest.raises(ValueError, match="refuses"):
        traced(program, *arguments(4))
