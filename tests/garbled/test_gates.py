"""The kernels against the formulas, worked digit by digit with OpenSSL's AES."""

import numpy as np
import pytest
import torch

from secinfer.backends.garbled import gadgets
from secinfer.backends.garbled.circuit import Layer
from secinfer.backends.garbled.forms import WIRES, Form, Number
from secinfer.backends.garbled.program import Tracer
from secinfer.ops import aes, garbling
from secinfer.ops.devices import CPU
from secinfer.ops.garbling import Gate, Labels
from secinfer.ops.library import instruction_set, instruction_sets, kernels
from tests.garbled.sample import Sample, blocks, openssl_aes, seed, small_network

ELEMENTS, FIRST_TWEAK = 19, (1 << 40) + 5
KEY = seed(0x0123456789ABCDEF0F1E2D3C4B5A6978)
encrypt = openssl_aes(KEY)


def pad(label, element, row):
    return encrypt(encrypt(label) ^ element ^ FIRST_TWEAK + row << 64) ^ encrypt(label)


def digits_of(planes):
    return np.array([sum((p >> d & 1) << i for i, p in enumerate(planes)) for d in range(128)], dtype=object)


def planes_of(digits, count):
    return [sum((digit >> i & 1) << d for d, digit in enumerate(digits)) for i in range(count)]


def random_blocks(*shape, number):
    return (
        aes.keystream(aes.expand_key(seed(number)), 0, 16 * int(np.prod(shape)))
        .view(torch.int64)
        .view(*shape, 2)
    )


OFFSET = random_blocks(64, number=1)
OFFSET[0, 0] |= 1
D = blocks(OFFSET)


def layer_call(program):
    layer = Layer(program, ELEMENTS, None, FIRST_TWEAK, 0)
    table = torch.zeros(layer.table_shape(layer.tiles), dtype=torch.int64)
    return layer.call(aes.expand_key(KEY), table), layer.empty_result(CPU)


def garble(program, source):
    """Each element's rows, and the result's labels."""
    call, result = layer_call(program)
    garbling.garble(OFFSET, call, source, result)
    return [blocks(call.table[e // 16, :, e % 16]) for e in range(ELEMENTS)], result


@pytest.mark.usefixtures("_every_instruction_set")
def test_the_hash_is_tweaked_between_two_calls_of_aes():
    labels = random_blocks(1, ELEMENTS, number=2)
    _, hashes = garble(gadgets.fingerprint(), Labels(wires=labels))
    assert blocks(hashes.wires) == [pad(label, e, 0) for e, label in enumerate(blocks(labels))]


@pytest.mark.usefixtures("_every_instruction_set")
def test_half_gates_mask_with_the_masked_wires_own_colour():
    tracer, zeros = Tracer(), random_blocks(2, ELEMENTS, number=3)
    first, second = tracer.load(2)
    tracer.store([first & second])
    rows, _ = garble(tracer.finish(), Labels(wires=zeros))
    for e, (a, b) in enumerate(zip(blocks(zeros[0]), blocks(zeros[1]), strict=True)):
        assert rows[e] == [
            pad(a, e, 0) ^ pad(a ^ D[0], e, 0) ^ (b & 1) * D[0],
            pad(b, e, 1) ^ pad(b ^ D[0], e, 1) ^ a,
        ]


@pytest.mark.usefixtures("_every_instruction_set")
@pytest.mark.parametrize("planes", [2, 32, 33, 64])
def test_a_bits_digits_are_the_pads_for_colour_zero_and_one_offset_away_for_colour_one(planes):
    zeros = random_blocks(1, ELEMENTS, number=4)
    program = gadgets.compose(Number(1, signed=False), Form(planes, wires=False))
    rows, result = garble(program, Labels(wires=zeros))
    for e, zero in enumerate(blocks(zeros)):
        meaning = zero & 1  # of colour 0
        colour0 = zero ^ meaning * D[0]
        first = digits_of([colour0, *(pad(colour0, e, row) for row in range(planes - 1))])
        second = planes_of(first + (1 - 2 * meaning) * digits_of(D), planes)
        assert second[0] == colour0 ^ D[0]
        assert rows[e] == [plane ^ pad(second[0], e, row) for row, plane in enumerate(second[1:])]
        wanted = first - meaning * digits_of(D)
        assert planes_of(result.digits[:, e].tolist(), planes) == planes_of(wanted, planes)


def test_every_instruction_set_makes_the_same_tables():
    tables = []
    for name in instruction_sets():
        with instruction_set(name):
            tables.append(Sample(*small_network()).tables)
    assert tables[0].any()
    assert all(torch.equal(table, tables[0]) for table in tables)


@pytest.mark.parametrize("k", [2, 16, 24, 63])
def test_conversions_take_fewer_rows_than_ables(k):
    assert gadgets.decompose(k).rows == k * (k - 1) // 2 < (k * k + 3 * k - 2) // 2
    assert gadgets.compose(Number(k, True), Form(k, wires=False)).rows == k * (k - 1) // 2 < k * k


def test_a_relu_costs_one_and_for_each_bit_above_the_shift_but_two():
    relu = gadgets.rescale(None, 24, 8, 11, True, WIRES)
    assert relu.rows == gadgets.decompose(24).rows + 2 * (24 - 8 - 2)


def test_the_ops_pass_opcheck():
    call, result = layer_call(gadgets.compose(Number(3, True), Form(9, wires=True)))
    arguments = (
        *call,
        None,
        random_blocks(3, ELEMENTS, number=5),
        result.digits.zero_(),
        result.wires.zero_(),
    )
    torch.library.opcheck(kernels.garble.default, (OFFSET, *arguments))
    torch.library.opcheck(kernels.evaluate.default, arguments)


@pytest.mark.parametrize(
    "gate",
    [
        (13, 0, 0, 0),
        (Gate.XOR, 384, 0, 0),
        (Gate.XOR, 0, -1, 0),
        (Gate.LOAD, 0, 3, -1),
        (Gate.LOAD, 0, 0, 0),
        (Gate.PUBLIC, 0, 0, 0),
        (Gate.STORE, 0, 3, 0),
        (Gate.LOAD_LABEL, 0, 0, 1),
        (Gate.STORE_LABEL, 0, 0, 33),
        (Gate.PLANE, 0, 64, 65),
        (Gate.ADD, 0, 2, 2),
    ],
)
def test_a_gate_that_reaches_outside_is_refused(gate):
    call, result = layer_call(gadgets.compose(Number(3, True), Form(9, wires=True)))
    gates = torch.cat([call.gates, torch.tensor([gate], dtype=torch.int32)])
    with pytest.raises(RuntimeError, match=f"gate {len(call.gates)} is invalid"):
        garbling.evaluate(
            call._replace(gates=gates), Labels(wires=random_blocks(3, ELEMENTS, number=5)), result
        )


def test_tensors_of_the_wrong_shape_are_refused():
    call, result = layer_call(gadgets.compose(Number(3, True), Form(9, wires=True)))
    source = Labels(wires=random_blocks(3, ELEMENTS, number=5))
    for message, wrong in {
        "the gates take": call._replace(table=call.table[:, 1:].contiguous()),
        "table must be contiguous": call._replace(table=call.table[:, 1:]),
        "first must start a tile": call._replace(first=3),
        "wires_out has the wrong": call._replace(elements=ELEMENTS + 1),
        "round_keys has the wrong": call._replace(round_keys=KEY),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            garbling.evaluate(wrong, source, result)
