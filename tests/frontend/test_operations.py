"""Every supported operation gives what torch gives, in a graph that keeps its contract."""

import dataclasses
import itertools

import pytest
import torch
import torch.nn.functional as F

from secinfer.frontend.graph import Add, Argmax, Gather, Input, Linear, Max
from tests.frontend.checks import assert_same, traced
from tests.frontend.zoo import CASES, MIXING, Model

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*degrees of freedom")


def assert_well_formed(graph):
    assert len({node.origin.key for node in graph.nodes}) == len(graph.nodes)
    used = {*graph.outputs, *(source for node in graph.nodes for source in node.sources)}
    for at, node in enumerate(graph.nodes):
        assert isinstance(node, Input) or (at in used and max(node.sources) < at)
        sizes = [graph.nodes[source].size for source in node.sources]
        if isinstance(node, Linear):
            assert (sizes, node.size) == ([node.geometry.in_size], node.geometry.out_size)
            assert (node.weight.shape, node.weight.dtype) == (node.geometry.weight_shape, torch.float32)
        if isinstance(node, Add):
            assert sizes == [node.size] * len(node.coefficients)
        if isinstance(node, Gather | Max | Argmax):
            assert (node.index.dtype, node.index.shape[1]) == (torch.int32, node.size)
            assert -1 <= node.index.min() <= node.index.max() < sum(sizes)
            assert isinstance(node, Gather) or len(sizes) == 1


@pytest.mark.parametrize("name", CASES)
def test_graph_equals_model(name):
    model, arguments = CASES[name]()
    result = traced(model, *arguments(3))
    assert result.signature.batched == (name not in MIXING)
    assert_well_formed(result.graph)
    for batch in (3,) if name in MIXING else {0, 1, 3, 5} - result.signature.excluded:
        assert_same(result, model, *arguments(batch))
    assert result.signature.excluded == {"odd_outputs": {0}, "squeeze_all": {1}}.get(name, set())


def test_pools_at_awkward_sizes():
    def pools(_, x):
        for kernel, stride, padding, ceil in itertools.product((2, 3), (1, 2, 4), (0, 1), (False, True)):
            yield F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil)
            yield F.avg_pool2d(x, kernel, stride, padding, ceil, count_include_pad=stride != 1)

    model, x = Model(lambda m, x: list(pools(m, x))), torch.randn(2, 2, 5, 4)
    assert_same(traced(model, x), model, x)


def test_ties_go_to_the_first_index():
    model = Model(lambda m, x: (x.flip(1).argmax(1), F.max_pool2d(x, 3, 2, 1, return_indices=True)))
    x = torch.randint(2, (4, 3, 5, 5)).float()
    assert_same(traced(model, x), model, x)


@pytest.mark.parametrize("name", ["resnet", "constants", "joins", "fill_in", "maxima"])
def test_only_weights_depend_on_the_weights(name):
    model, arguments = CASES[name]()
    first = traced(model, *arguments(2)).graph
    for tensor in model.state_dict().values():
        tensor.fill_(tensor.ndim == 1)  # zeros and ones are what an optimizer would be tempted by
    second = traced(model, *arguments(2)).graph
    assert first.outputs == second.outputs
    for one, other in zip(first.nodes, second.nodes, strict=True):
        for field in dataclasses.fields(one):
            left, right = getattr(one, field.name), getattr(other, field.name)
            if not isinstance(left, torch.Tensor):
                assert left == right
            elif field.name in ("weight", "bias"):
                assert left.shape == right.shape
            else:
                assert torch.equal(left, right)
