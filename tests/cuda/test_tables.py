"""Tabula's kernels give the CPU's very words, and a server on the card serves a client on the CPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

import secinfer
from secinfer.backends.tabula import backend as tabula_backend
from secinfer.backends.tabula.parties import _Side
from secinfer.ops import ring as ring_ops
from secinfer.ops.library import kernels
from tests.api.helpers import cnn, noise, relative_error
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.cuda.test_placement import CARD, Placement, Void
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


@pytest.mark.parametrize("case", ["residual_block", "argmax", "products", "matrix_products", "lookups"])
def test_the_server_works_on_the_card_and_only_hashes_on_the_cpu(monkeypatch, case):
    monkeypatch.setattr(tabula_backend, "find_devices", lambda name: (CARD,))
    monkeypatch.setattr(ring_ops, "require_width", lambda *_: None)  # fake weights have no values
    monkeypatch.setattr(_Side, "_run", _Side._run.__wrapped__)  # and in inference mode they cannot move
    sketch, backend = Sketch(rounds_at_random=True), secinfer.Tabula(preprocessing="dealer").on([str(CARD)])
    plan = CASES[case](sketch, RINGS["32-bit"])
    held = backend.deal(plan, sketch.weights)["server0"]
    with FakeTensorMode(allow_non_fake_inputs=True), Placement() as placement:
        backend.server(plan, "server0", held)(Void("server0")).infer(1, ())
    ours = {name: devices for name, devices in placement.devices.items() if name.startswith("secinfer::")}
    assert ours["secinfer::conv"] == ours["secinfer::pack_bits"] == {CARD}
    on_the_cpu = {name for name, devices in ours.items() if devices != {CARD}}
    assert on_the_cpu == ({"secinfer::expand_key", "secinfer::digest"} if plan.checked else set())
