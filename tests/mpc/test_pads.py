"""Proves, from the scripts themselves, that no server's view depends on a secret.

Every message must be its content plus a one-time pad: a fresh random value that the receiver cannot
compute, and that no earlier message to that receiver depends on. Then, message by message, what a server
receives is uniform given all that it already holds, so no combination with its own state leaks either.
"""

import itertools
from collections import Counter

import pytest

from secinfer import Quad, Trio
from secinfer.backends.mpc.compiling import compiled, write
from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.layers import (
    BIT,
    Adder,
    Admit,
    Convert,
    KeyBitRescale,
    Larger,
    Layer,
    Release,
    RescaleLayer,
    Sign,
    Table,
    Verdict,
)
from secinfer.backends.mpc.script.values import NEVER, Script, Word
from secinfer.ops.stage import Opcode

MASKED = Format(Form.MASKED, 14)
LAYERS = [
    layer
    for adder, form, result in [
        *itertools.product([Adder.RIPPLE], Form, [MASKED, Format(Form.FACTOR, 40)]),
        (Adder.PREFIX, Form.SUM, Format(Form.FACTOR, 30)),
    ]
    for layer in (
        RescaleLayer(adder, Format(form, 28), result, 9, 12, 28, True),
        RescaleLayer(adder, Format(form, 28), result, 9, 12, 28, False),
        RescaleLayer(adder, Format(form, 13), result, 0, 13, 13, True),
        KeyBitRescale(adder, Format(form, 28), result, 9, 12, 28, True, 4),
        Sign(adder, Format(form, 14), result),
        Table(adder, Format(form, 3), result, -4, ((5, -9, 0, 300, 7, 7, 1, 2), (0, 1, 1, 0, 1, 0, 0, 0))),
        Convert(adder, Format(form, 14), result, -4096),
        Release(adder, Format(form, 14), MASKED, guarded=True),
    )
]
LAYERS += [Admit(adder, MASKED, Format(Form.FACTOR, 14), -128, 8) for adder in Adder]
LAYERS += [Larger(adder, MASKED, MASKED) for adder in Adder]
LAYERS += [Verdict(adder, Format(Form.SUM, 64), BIT) for adder in Adder]

# For each instruction, the operands that it passes on one-to-one whatever the others are.
INVERTIBLE = {
    Opcode.ADD: (0, 1),
    Opcode.SUBTRACT: (0, 1),
    Opcode.XOR: (0, 1),
    Opcode.MULTIPLY_ADD: (0,),
    Opcode.XOR_AND: (0,),
    Opcode.NOT: (0,),
}


def test_every_kind_of_layer_is_listed():
    def kinds(base):
        return {kind for child in base.__subclasses__() for kind in (child, *kinds(child))}

    assert {type(layer) for layer in LAYERS} == kinds(Layer)


def unpadded_messages(script):
    depends, pads = {}, {}
    exposed = {party: set() for party in script.start}
    for value in script.values:
        operands = value.operands
        depends[value] = set().union(*(depends[x] for x in operands))
        pads[value] = set()
        if value.opcode is Opcode.RANDOM:
            depends[value], pads[value] = {value}, {value}
        for at in INVERTIBLE.get(value.opcode, ()):
            pads[value] |= pads[operands[at]].difference(
                *(depends[x] for x in operands[:at] + operands[at + 1 :])
            )
        if message := value.message:
            fresh = pads[operands[0]] - exposed[message.receiver]
            if all(pad.ready[message.receiver] != NEVER for pad in fresh):
                yield message
            exposed[message.receiver] |= depends[value]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
@pytest.mark.parametrize("backend", [Trio, Quad])
def test_every_message_has_a_pad_of_its_own(backend, layer):
    script = write(backend.protocol, layer)
    assert not list(unpadded_messages(script))
    assert all(value.message.receiver != 0 for value in script.values if value.message)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
@pytest.mark.parametrize("backend", [Trio, Quad])
def test_the_stages_draw_each_pad_apart_and_under_the_key_that_the_script_names(backend, layer):
    """Results would still be right if two pads were one, or came from a seed that their receiver holds."""
    protocol, stages = backend.protocol, compiled(backend.protocol, layer)
    script, drawn = write(protocol, layer), {Opcode.RANDOM: set(), Opcode.DIGEST: set()}
    for (party, _), stage in stages.stages.items():
        groups = protocol.groups_of(party)
        for opcode, _, key, rows, draw, *_ in stage.code.tolist():
            if opcode in drawn:
                drawn[opcode].add((draw, groups[key], rows))
    assert drawn[Opcode.RANDOM] == {
        (value.position, value.constants, script.word_bits if value.is_word else 1)
        for value in itertools.compress(script.values, stages.used.tolist())
        if value.opcode is Opcode.RANDOM
    }
    numbers = [draw for draws in drawn.values() for draw, *_ in draws]
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize(
    "leak",
    [
        lambda script, x, pad: [x],
        lambda script, x, pad: [x + script.random(Word, (1, 2))],
        lambda script, x, pad: [x + pad, x * 3 + pad],
        lambda script, x, pad: [x + pad * 2],
        lambda script, x, pad: [x + pad - pad],
    ],
    ids=["no pad", "a pad that the receiver has", "a pad used twice", "an even pad", "a pad that cancels"],
)
def test_the_proof_finds_leaks(leak):
    script = Script({0: 0, 1: 0, 2: 0}, 32)
    for message in leak(script, script.argument(0, (1,)), script.random(Word, (0, 1))):
        script.send(message, 1, 2, 32)
    assert len(list(unpadded_messages(script))) == 1


def test_a_script_cannot_mix_two_parties_secrets():
    script = Script({0: 0, 1: 0}, 32)
    with pytest.raises(ValueError, match="No party holds"):
        script.argument(0, (0,)) + script.argument(0, (1,))
    with pytest.raises(ValueError, match="does not hold"):
        script.send(script.argument(0, (0,)), 1, 0)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_two_others_check_each_of_quads_messages_under_a_key_of_their_own(layer):
    stages = compiled(Quad.protocol, layer)
    values = list(itertools.compress(write(Quad.protocol, layer).values, stages.used.tolist()))
    checked, sides = set(), []
    for side in (value for value in values if value.opcode is Opcode.DIGEST):
        _, party, _, bits, draw, *pair = side.constants
        sides.append((party, Quad.protocol.groups_of(party).index(tuple(sorted(pair))), bits, draw))
        checked |= {
            message
            for message in added_messages(side.operands[0])
            if (message.message.receiver, message.message.bits) == (party, bits)
            and message.message.sender not in pair
        }
    assert set(Counter(draw for *_, draw in sides).values()) <= {2}
    sent = {value for value in values if value.message}
    assert checked >= sent
    # The stages make just those checks, and send just those messages.
    assert sorted(sides) == sorted(
        (party, *instruction[2:5])
        for (party, _), stage in stages.stages.items()
        for instruction in stage.code.tolist()
        if instruction[0] == Opcode.DIGEST
    )
    assert sum(value.message.bits for value in sent) == sum(buffer.kind for _, buffer in stages.messages)


def added_messages(value):
    """The messages that a value is a sum of, with odd coefficients."""
    if value.message:
        return {value}
    odd_multiple = value.opcode is Opcode.AFFINE and value.constants[0] % 2
    passed_on = (0,) if odd_multiple else INVERTIBLE.get(value.opcode, ())
    return set().union(*(added_messages(value.operands[at]) for at in passed_on))
