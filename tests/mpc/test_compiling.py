"""What compiling a script keeps, drops and refuses."""

import gc

import pytest
import torch

from secinfer import Trio
from secinfer.backends.mpc.compiling import compiled
from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.layers import BIT, Adder, Sign
from secinfer.backends.mpc.script.values import Script, Word
from secinfer.ops.library import kernels
from secinfer.ops.script import compile_script
from secinfer.ops.stage import Opcode


def test_a_message_that_no_result_needs_is_dropped_with_its_checks():
    script = Script({0: 0, 1: 0, 2: 0}, 32)
    x, pad = script.argument(0, (0, 2)), script.random(Word, (0, 2))
    needed, idle = script.send(x + pad, 0, 1, 20), script.send(x - pad, 0, 1, 7)
    for sent in needed, idle:
        script.check(sent, {1: sent, 2: sent.operands[0]}, sent.message.bits)
    script.result({1: needed}, 32)
    made = compile_script(script.values, [(0, 2), (1, 2)], 32)
    assert [buffer for _, buffer in made.messages] == [(0, 0, 1, 20)]
    checks = {
        party: [(key, bits) for opcode, _, key, bits, *_ in stage.code.tolist() if opcode == Opcode.DIGEST]
        for (party, _), stage in made.stages.items()
    }
    assert checks == {0: [], 1: [(0, 20)], 2: [(1, 20)]}


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        compiled(Trio.protocol, Sign(Adder.RIPPLE, Format(Form.FACTOR, 2 + enabled), BIT))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("value", "operands", "constants"),
    [
        ([Opcode.NOT, 0, 1, 0], [0], []),
        ([Opcode.NOT, 0, 1, 0], [-1], []),
        ([Opcode.LOAD, 1, 0, 2], [], [0]),
        ([Opcode.LOAD, 1, 0, 0], [], []),
        ([Opcode.STORE, 0, 0, 3], [], [0, 9, 32]),
    ],
    ids=["its own operand", "no such operand", "a short table", "no slot", "no such party"],
)
def test_a_malformed_script_is_refused(value, operands, constants):
    tables = [torch.tensor(numbers, dtype=torch.int64) for numbers in (value, operands, constants)]
    with pytest.raises((RuntimeError, IndexError), match=r"must|range|vector"):
        kernels.compile_script(*tables, [3], 2, 32)
