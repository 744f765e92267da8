"""The graph is as small as it should be, and says where its nodes come from."""

import dataclasses
import re

import pytest
import torch
from torch import nn

from secinfer.frontend.evaluate import evaluate_graph
from secinfer.frontend.graph import Graph, Linear, Max
from tests.frontend.checks import assert_same, kinds, traced
from tests.frontend.zoo import CASES, Model, settled


@pytest.fixture(scope="module")
def resnet():
    model, arguments = CASES["resnet"]()
    return model, traced(model, *arguments(2))


def test_a_resnet_moves_data_once_and_folds_every_batch_norm(resnet):
    names = kinds(resnet[1])
    assert names[:6] == ["Input", "Gather", "Linear", "Relu", "Max", "Max"]
    assert [names.count(kind) for kind in ("Gather", "Linear", "Add")] == [2, 7, 2]


def test_overlapping_windows_share_comparisons(resnet):
    pools = [node for node in resnet[1].graph.nodes if isinstance(node, Max)]
    assert sum((len(node.index) - 1) * node.size for node in pools) == 6 * pools[-1].size
    assert all(node.index.min() >= 0 for node in pools)


def test_keys_survive_another_image_size(resnet):
    model, result = resnet
    other = traced(model, torch.randn(1, 3, 17, 20))
    assert [node.origin for node in other.graph.nodes] == [node.origin for node in result.graph.nodes]


def test_keys_survive_another_size_of_a_whole_call():
    model, arguments = CASES["mixes_by_mean"]()
    small, large = ({node.origin.key for node in traced(model, *arguments(n)).graph.nodes} for n in (2, 5))
    assert small == large


def test_origins_name_the_module_and_the_users_line(resnet):
    assert any(re.fullmatch(r"4\.conv1 \(zoo\.py:\d+\)", node.origin.where) for node in resnet[1].graph.nodes)


def test_gradients_reach_inputs_and_weights(resnet):
    model, result = resnet
    x = torch.randn(2, 3, 12, 12, requires_grad=True)
    nodes = [
        dataclasses.replace(node, weight=node.weight.clone().requires_grad_())
        if isinstance(node, Linear)
        else node
        for node in result.graph.nodes
    ]
    (output,) = evaluate_graph(Graph(tuple(nodes), result.graph.outputs), [x.flatten(1)])
    assert output.dtype == torch.float32
    expected = torch.autograd.grad(model(x).square().sum(), (x, model[-1].weight))
    actual = torch.autograd.grad(output.square().sum(), (x, nodes[-1].weight))
    torch.testing.assert_close((actual[0], actual[1].flatten(1)), expected)


def test_a_dense_layer_reads_a_flattened_image_in_place():
    model, arguments = CASES["lenet"]()
    assert kinds(traced(model, *arguments(2))) == ["Input", "Gather", "Linear", "Relu", "Max", "Linear"]


@pytest.mark.parametrize(("padding", "linears"), [(0, 1), (1, 2)])
def test_batch_norm_folds_forward_unless_it_would_meet_padding(padding, linears):
    model = settled(nn.Sequential(nn.BatchNorm2d(2), nn.Conv2d(2, 3, 3, padding=padding)))
    x = torch.randn(2, 2, 4, 4)
    result = traced(model, x)
    assert kinds(result).count("Linear") == linears
    assert_same(result, model, x)


def test_folding_spares_a_value_that_is_needed_elsewhere():
    def forward(m, x):
        y = m.dense(x)
        x.relu()
        return y, y * m.w, (m.dense(x) * m.w - m.w) / 3

    model, x = Model(forward, dense=nn.Linear(3, 3), w=(3,)), torch.randn(2, 3)
    result = traced(model, x)
    assert kinds(result) == ["Input", "Linear", "Linear", "Linear"]
    assert_same(result, model, x)


def test_broadcast_constants_keep_their_size():
    model = Model(lambda m, x: ((x * m.w).relu() + m.w) * 2, w=(3, 1, 1))
    nodes = traced(model, torch.randn(2, 3, 5, 5)).graph.nodes
    assert nodes[2].weight.numel() == nodes[4].bias.numel() == 3
    assert nodes[5].coefficients == (2,)


def test_torchvision_resnet18():
    model = settled(pytest.importorskip("torchvision").models.resnet18())
    x = torch.randn(1, 3, 64, 64)
    result = traced(model, x)
    assert [kinds(result).count(kind) for kind in ("Gather", "Linear")] == [2, 21]
    assert_same(result, model, x)
