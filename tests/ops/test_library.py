"""The ops as torch sees them, and what they refuse."""

import weakref

import psutil
import pytest
import torch

from secinfer.ops.geometry import Geometry
from secinfer.ops.library import instruction_set, kernels
from secinfer.ops.stage import Opcode

KEYS = kernels.expand_key(torch.zeros(16, dtype=torch.uint8))
WORDS = torch.arange(2 * 2048, dtype=torch.int32).view(2, -1)
GEOMETRY = Geometry(8, 8, 32, 8, 8, 32, (3, 3), padding=(1, 1))
DIRECT, WINOGRAD = torch.ones(9, 32, 32, dtype=torch.int32), torch.ones(16, 32, 32, dtype=torch.int32)


def program(*instructions):
    return torch.tensor([[*fields, *[0] * (8 - len(fields))] for fields in instructions], dtype=torch.int32)


COPY_TWICE = program((Opcode.LOAD, 0, 0), (Opcode.STORE, 0, 1), (Opcode.WRITE, 0, 2, 3, 0, 3, 0))
CALLS = {
    "conv": (WORDS, DIRECT, None, GEOMETRY.fields),
    "narrow_conv": (WORDS, DIRECT.long(), None, GEOMETRY.fields),
    "winograd": (WORDS, WINOGRAD, None, GEOMETRY.fields, 0, False),
    "rescale": (WORDS, WORDS, WORDS, 3, 9, 2, True, True, torch.zeros(2, dtype=torch.bool)),
    "gather": (WORDS, torch.tensor([[5, -1, 0]], dtype=torch.int32)),
    "expand_key": (torch.ones(16, dtype=torch.uint8),),
    "keystream": (KEYS, 1, 300),
    "digest": (WORDS, KEYS, 1),
    "stage": (COPY_TWICE, [WORDS], KEYS, 1, WORDS.numel(), 32, [-64, 3]),
}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    torch.library.opcheck(getattr(kernels, name).default, CALLS[name])


@pytest.mark.parametrize(
    ("name", "position", "value"),
    [
        ("conv", 0, WORDS.float()),
        ("conv", 0, WORDS[:, :-1]),
        ("conv", 1, DIRECT.long()),
        ("conv", 1, WINOGRAD),
        ("conv", 2, torch.zeros(31, dtype=torch.int32)),
        ("conv", 3, [*GEOMETRY.fields[:-1], 0]),
        ("narrow_conv", 0, WORDS.long()),
        ("narrow_conv", 2, torch.zeros(32, dtype=torch.int32)),
        ("winograd", 1, DIRECT),
        ("winograd", 4, 1),
        ("winograd", 4, 3),
        ("winograd", 5, True),
        ("rescale", 1, WORDS[:1]),
        ("rescale", 2, None),
        ("rescale", 3, 32),
        ("rescale", 4, -1),
        ("rescale", 8, torch.zeros(1, dtype=torch.bool)),
        ("gather", 1, torch.zeros(1, 3, dtype=torch.int64)),
        ("expand_key", 0, KEYS),
        ("keystream", 0, KEYS[:16]),
        ("stage", 0, program((Opcode.STORE, 0, 0))),
        ("stage", 0, program((Opcode.LOAD, -1, 0))),
        ("stage", 0, program((Opcode.LOAD, 0, 3))),
        ("stage", 0, program((Opcode.WRITE, 0, 2, 3, 1, 3, 0))),
        ("stage", 0, program((Opcode.RANDOM, 0, 1, 1, 0))),
        ("stage", 0, program((99,))),
        ("stage", 4, WORDS.numel() + 1),
    ],
)
def test_bad_arguments_are_refused(name, position, value):
    arguments = list(CALLS[name])
    arguments[position] = value
    with pytest.raises(RuntimeError, match=r"must|match|wrong|invalid|has 16|no such|not take|together"):
        getattr(kernels, name)(*arguments)


def test_a_stage_keeps_no_tensor_alive():
    x = WORDS.clone()
    held = [weakref.ref(y) for y in (x, *kernels.stage(COPY_TWICE, [x], *CALLS["stage"][2:]))]
    del x
    assert [ref() for ref in held] == [None] * 3
    before = psutil.Process().memory_info().rss
    for _ in range(20_000):
        kernels.stage(COPY_TWICE, [WORDS.clone()], *CALLS["stage"][2:])
    assert psutil.Process().memory_info().rss - before < 50e6


def test_an_instruction_set_that_is_missing_is_refused():
    with pytest.raises(ValueError, match="runs portable"), instruction_set("z80"):
        pass
