"""The stage and digest kernels give the CPU's very bytes, so servers on either device work together."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_map_only

from secinfer import Quad, Trio
from secinfer.ops import aes, stage
from secinfer.ops.library import kernels
from secinfer.runtime import Session
from tests.conformance.plans import CASES, RINGS, Sketch


def recorded_stages(monkeypatch, backend, sketch, plan, prepared):
    """The arguments and results of every stage in one call."""
    calls = []

    def record(*arguments):
        calls.append((arguments, kernels.stage(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(stage, "kernels", SimpleNamespace(stage=SimpleNamespace(default=record)))
    session = Session(backend)
    if prepared:
        session.prepare(plan, sketch.weights, 3)
    session.run(plan, sketch.weights, sketch.samples(3))
    session.close()
    return calls


def assert_replays(gpu, calls):
    assert calls
    for (program, *others), expected in calls:
        results = gpu.ops.stage(program, *tree_map_only(torch.Tensor, lambda x: x.to(gpu.device), others))
        assert all(torch.equal(x.cpu(), y) for x, y in zip(results, expected, strict=True))


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("case", ["relu by 11", "argmax", "lookups"])
def test_small_layers(gpu, monkeypatch, case, ring):
    sketch = Sketch()
    plan = CASES[case](sketch, RINGS[ring])
    assert_replays(gpu, recorded_stages(monkeypatch, Quad(adder="prefix"), sketch, plan, prepared=False))


@pytest.mark.parametrize("prepared", [False, True], ids=["one unit", "three units"])
@pytest.mark.parametrize(("size", "bits"), [(2048, 30), (1391, 30), (1391, 50)])
def test_whole_tiles_and_a_short_one(gpu, monkeypatch, size, bits, prepared):
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.input(size, bits), 5, rectify=True))
    assert_replays(gpu, recorded_stages(monkeypatch, Trio(adder="prefix"), sketch, plan, prepared))


def test_more_tiles_than_a_large_grid_holds(card, monkeypatch):
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.input(5_000_001, 30), 5, rectify=True))
    assert_replays(card, recorded_stages(monkeypatch, Quad(adder="prefix"), sketch, plan, prepared=False))


@pytest.mark.parametrize("ring", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize("size", [0, 1, 7, 1001])
def test_digest(gpu, ring, keys, size):
    torch.manual_seed(size)
    words = torch.randint(torch.iinfo(ring).min, torch.iinfo(ring).max, (3, size), dtype=ring)
    round_keys = torch.stack(
        [aes.expand_key(key) for key in torch.randint(256, (keys, 16), dtype=torch.uint8)]
    )
    assert torch.equal(gpu.run("digest", words, round_keys, -5), aes.digest(words, round_keys, -5))
