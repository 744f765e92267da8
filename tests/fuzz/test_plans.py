"""A damaged plan or manifest is refused with FormatError, or else it runs."""

import json
import math
from collections import Counter
from contextlib import suppress

import pytest
import safetensors.torch
import torch

from secinfer.backends import BACKENDS
from secinfer.errors import FormatError, RangeError
from secinfer.plan import codec
from secinfer.plan.program import Linear, Result
from secinfer.plan.simulator import Simulator
from secinfer.runtime.saved import model as public
from secinfer.runtime.saved.folder import MANIFEST, PLAN
from tests.conformance.plans import CASES, Sketch
from tests.deploy.make_fixtures import FIXTURES
from tests.fuzz.mutations import EDGES, bounded, damage_bytes, damage_document, draws

MOST_ELEMENTS = 1 << 18  # a larger plan is sound, but too slow for a test


def blurred(sketch, bits):
    return sketch.plan(sketch.rescale(sketch.input(5, 2 * bits), 3, kept=bits, rectify=True, blur=2))


@pytest.fixture(scope="module")
def plans():
    cases, ways = [*CASES.values(), blurred], [(False, 10), (True, 24)]
    return [codec.encode(case(Sketch(0, at_random), bits)) for case in cases for at_random, bits in ways]


def damage_plan(draw, data):
    tensors = safetensors.torch.load(data)
    text = tensors.pop("json").numpy().tobytes()
    match draw.randrange(8):
        case 0:
            return damage_bytes(draw, data)
        case 1:
            text = damage_bytes(draw, text)
        case 2 if tensors:
            name = draw.choice(sorted(tensors))
            tensors[name] = damage_tensor(draw, tensors[name]).contiguous()
        case _:
            text = json.dumps(damage_document(draw, json.loads(text))).encode()
    return safetensors.torch.save(
        tensors | {"json": torch.frombuffer(bytearray(text + b" "), dtype=torch.uint8)}
    )


def damage_tensor(draw, x):
    changed, edge = x.clone(), torch.tensor(draw.choice(EDGES) % (1 << 63) * draw.choice([1, -1]))
    changed.view(-1)[draw.randrange(x.numel())] = edge.to(x.dtype)
    return draw.choice(
        [changed, changed, x + 1, x - 1, x.T, x[:0], x[:, 1:], x[0], x[0, 0], x[None], x.float()]
    )


def simulate(plan):
    """The outputs for two samples, or None for a plan that is too large."""
    shapes = {name: shape for step in plan.steps for name, shape in step.weight_shapes().items()}
    work = [step.geometry.multiply_adds // 16 for step in plan.steps if isinstance(step, Linear)]
    if max([plan.peak_size(), *map(math.prod, shapes.values()), *work]) > MOST_ELEMENTS:
        return None
    weights = {name: torch.full(shape, -1) for name, shape in shapes.items()}
    inputs = [torch.tensor([[0], [step.low]]).repeat(1, step.size) for step in plan.inputs]
    return Simulator(plan, weights)(inputs).outputs


def test_plans(plans):
    outcomes = Counter()
    for draw in draws(2000):
        data = damage_plan(draw, draw.choice(plans))
        try:
            with bounded():
                plan = codec.decode(data)
        except FormatError:
            outcomes["refused"] += 1
            continue
        if (outputs := simulate(plan)) is not None:
            assert [y.shape for y in outputs] == [(2, plan.steps[at].size) for at in plan.outputs]
            outcomes["ran"] += 1
    assert min(outcomes["refused"], outcomes["ran"]) > outcomes.total() / 10


def damage_manifest(draw, manifest):
    """Whoever makes a manifest can seal it, so most get a digest that fits."""
    if not draw.randrange(8):
        return damage_bytes(draw, manifest)
    return public._seal(damage_document(draw, json.loads(manifest)["model"]))[1]


def call(model):
    """What a client does with a public model, apart from the protocol."""
    signature, plan = model.signature, model.plan
    assert model.backend.servers
    assert str(model.reader)
    tensors = [torch.zeros(slot.shape_for(2)).to(slot.dtype) for slot in signature.arguments.slots]
    with suppress(RangeError):
        if 2 not in signature.excluded:
            inputs = model.encoding.encode(model.reader.flatten(*signature.arguments.filled(tensors)))
            assert [x.shape[1] for x in inputs] == [step.size for step in plan.inputs]
            assert not any(x.any() for x in inputs)
    ones = [torch.ones(2, plan.steps[at].size, dtype=torch.int64) for at in plan.outputs]
    outputs = model.encoding.decode(Result(ones, torch.zeros(2, dtype=torch.bool)))
    assert all(y.isfinite().all() for y in outputs)
    signature.unflatten(outputs, "cpu")


@pytest.mark.parametrize("backend", BACKENDS)
def test_manifests(backend):
    folder, outcomes = FIXTURES / f"format{public.FORMAT}-{backend}", Counter()
    manifest, plan = ((folder / name).read_bytes() for name in (MANIFEST, PLAN))
    for draw in draws(400):
        damaged = damage_manifest(draw, manifest)
        try:
            with bounded():
                model = public.PublicModel(damaged, plan)
        except FormatError:
            outcomes["refused"] += 1
            continue
        call(model)
        outcomes["ran"] += 1
    assert min(outcomes["refused"], outcomes["ran"]) > outcomes.total() / 20
