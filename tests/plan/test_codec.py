import json
from dataclasses import dataclass, fields, replace

import pytest
import safetensors.torch
import torch

from secinfer.errors import FormatError
from secinfer.ops.geometry import Geometry
from secinfer.plan.codec import decode, encode
from secinfer.plan.program import Add, Argmax, Gather, Input, Linear, Max, Plan, Rescale, Step

GEOMETRY = Geometry(4, 4, 2, 2, 2, 4, kernel=(3, 3), stride=(2, 2), padding=(1, 1), groups=2)
INDEX = torch.arange(-1, 15, dtype=torch.int32).view(4, 4).T  # shared between steps, and not contiguous
PLAN = Plan(
    steps=(
        Input((), 32, 8, True, "x"),
        Linear((0,), 16, 24, True, "conv (modèle.py:3)", GEOMETRY, "w", None, 12),
        Rescale((1,), 16, 8, False, "relu", shift=6, width=25, rectify=True),
        Add((2, 2), 16, 64, True, "add", coefficients=(1 << 50, -3), bias="b", bias_size=4),
        Gather((2, 3), 4, 64, True, "join", INDEX + 17),
        Max((2,), 4, 8, False, "pool", INDEX),
        Argmax((2,), 4, 4, False, "argmax", INDEX, INDEX + 1),
    ),
    outputs=(4, 5, 6),
)


def assert_same(decoded, original):
    assert decoded.outputs == original.outputs
    for ours, theirs in zip(decoded.steps, original.steps, strict=True):
        assert type(ours) is type(theirs)
        for field in fields(ours):
            a, b = getattr(ours, field.name), getattr(theirs, field.name)
            assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b


def with_step(at, **changes):
    steps = list(PLAN.steps)
    steps[at] = replace(steps[at], **changes)
    return replace(PLAN, steps=tuple(steps))


def test_every_kind_of_step_survives():
    assert_same(decode(encode(PLAN)), PLAN)


def test_a_new_kind_of_step_needs_no_code():
    @dataclass(frozen=True, eq=False)
    class Novel(Step):
        table: torch.Tensor
        spare: tuple[int, str] | None

    plan = Plan((PLAN.steps[0], Novel((0,), 32, 8, True, "novel", torch.arange(5), (1, "a"))), (1,))
    assert_same(decode(encode(plan)), plan)


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        (with_step(0, size="32"), r"steps\[0\].size is not of type int"),
        (with_step(0, size=True), "not of type int"),
        (with_step(0, size=-1), "impossible size"),
        (with_step(0, size=0), "impossible size"),
        (with_step(0, bits=65), "number of bits"),
        (with_step(0, bits=0), "number of bits"),
        (with_step(0, sources=0), "not a list"),
        (with_step(1, sources=(1,)), "not before it"),
        (with_step(1, sources=(-1,)), "not before it"),
        (with_step(1, size=15), "geometry's"),
        (with_step(1, geometry=None), "not an object"),
        (with_step(1, geometry=replace(GEOMETRY, groups=0)), "impossible geometry"),
        (with_step(1, geometry=replace(GEOMETRY, groups=4)), "impossible geometry"),
        (with_step(1, geometry=replace(GEOMETRY, kernel=(3,))), "2 items"),
        (with_step(1, bias="w"), "one name"),
        (with_step(2, sources=(0,)), "its own size"),
        (with_step(2, shift=-1), "impossible widths"),
        (with_step(3, coefficients=(1,)), "do not fit"),
        (with_step(3, coefficients=(1, 1 << 64)), "too large"),
        (with_step(3, sources=(), coefficients=()), "must have sources"),
        (with_step(3, bias="w"), "another shape"),
        (with_step(3, bias_size=5), "repeat"),
        (with_step(4, index=INDEX + 18), "outside"),
        (with_step(4, index="absent"), "no tensor"),
        (with_step(5, index=INDEX - 1), "outside"),
        (with_step(5, index=INDEX.long()), "not int32"),
        (with_step(5, index=INDEX[:, :3]), "4 columns"),
        (with_step(5, index=INDEX[:0]), "nothing to compare"),
        (with_step(6, labels=INDEX[:2]), "labels"),
        (Plan((), ()), "no input"),
        (replace(PLAN, outputs=(7,)), "names no step"),
        (replace(PLAN, steps=(*PLAN.steps, PLAN.steps[0])), "inputs come first"),
        (Plan((PLAN.steps[0], Step((), 1, 1, False, "")), ()), "no known kind"),
    ],
)
def test_a_malformed_plan_is_refused(plan, complaint):
    with pytest.raises(FormatError, match=complaint):
        decode(encode(plan))


def test_another_version_is_refused():
    text = json.dumps({"version": 2, "plan": None}).encode()
    with pytest.raises(FormatError, match="format 2"):
        decode(safetensors.torch.save({"json": torch.tensor(list(text), dtype=torch.uint8)}))


def test_a_truncated_plan_is_refused():
    data = encode(PLAN)
    for length in range(0, len(data), 37):
        with pytest.raises(FormatError):
            decode(data[:length])
