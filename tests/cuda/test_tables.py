"""Tabula's kernels give the CPU's very words, and a server on the card serves a client on the CPU."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import secinfer
from secinfer.ops.library import kernels
from tests.api.helpers import cnn, noise, relative_error
from tests.tabula.calls import calls


@pytest.mark.parametrize("ring", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", calls(torch.int32))
def test_results_equal_the_cpus(gpu, name, ring):
    arguments = calls(ring)[name]
    results = getattr(gpu.ops, name)(*tree_map_only(torch.Tensor, lambda x: x.to(gpu.device), arguments))
    for result, expected in zip(
        tree_leaves(results), tree_leaves(getattr(kernels, name)(*arguments)), strict=True
    ):
        assert torch.equal(result.cpu(), expected)


def test_prepared_and_streamed_in_one_call(card):
    model, images = cnn(), noise(16, 2, 10, 10)
    with secinfer.compile(model, images, backend="tabula", device=card.device) as secure:
        secure.prepare(2)
        assert relative_error(secure(images), model(images)) < 0.02
