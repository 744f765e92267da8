"""The garbling rules of SECURITY.md, apart from those in test_view.py and test_constant_time.py."""

import copy
import gc
import itertools
import os
import pickle
import random
from dataclasses import replace
from unittest import mock

import pytest
import torch

from secinfer import ProtocolAbort, SecinferError
from secinfer.backends.garbled import tables as table_module
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.owners import encode_batch, fingerprints
from secinfer.backends.garbled.tables import OutgoingTables, StoredTables
from secinfer.backends.garbled.walk import Network
from secinfer.garbling import Evaluator, Garbler
from secinfer.ops.geometry import Geometry
from secinfer.plan.program import Gather
from secinfer.plan.simulator import Simulator
from tests.conformance.plans import CASES, Sketch
from tests.garbled.sample import Sample, assert_same, blocks, circuit_of, seed, small_network
from tests.garbled.spans import extend

X = [torch.tensor([3, -2, 1, 0])]
TOO_LARGE = [torch.tensor([15, -16, 15, -16])]

every_realization = pytest.mark.parametrize("realization", ["ring", "crt", "boolean"])


def differ_by(offset, values):
    known = {0, *values}
    return any(value ^ offset in known for value in known)


@every_realization
def test_no_pad_is_used_twice_even_for_the_same_label(realization):
    """Every element of two equal layers gets the very same label, so only tweaks set their rows apart."""
    sketch = Sketch()
    x = sketch.input(1, 9)
    sketch.steps.append(Gather((x,), 48, 9, True, "copies", torch.zeros(1, 48, dtype=torch.int32)))
    sample = Sample(
        sketch,
        sketch.plan(*(sketch.rescale(1, 2, kept=4, rectify=True) for _ in range(2))),
        realization=realization,
    )
    rows = blocks(sample.tables)
    assert len(set(rows)) == len(rows)


@pytest.mark.parametrize("case", ["maxima", "argmax", "residual_block"])
@every_realization
def test_layers_share_no_tweak(case, realization):
    circuit = circuit_of(CASES[case](Sketch(), 10), realization)
    tweaks = [layer.first_tweak + row for layer in circuit.layers for row in range(layer.program.rows)]
    tweaks.append(circuit.fingerprint.first_tweak)
    assert len(set(tweaks)) == len(tweaks)


def test_every_multiple_of_the_offset_has_120_bits_of_entropy_and_each_circuit_its_own_key():
    sketch, plan = small_network()
    network = Network(circuit_of(plan), sketch.weights)
    garblings = [Garbling(network, sketch.weights, seed(number)) for number in range(150)]
    # Any nonzero multiple modulo 2^k fixes 2^(k-1) times the offset: the lowest bit of each digit.
    poorest = [
        sum((d & 1) << i for i, d in enumerate(g._offset_digits.flatten().tolist())) for g in garblings
    ]
    assert extend({}, [multiple ^ poorest[0] for multiple in poorest]) == 127
    assert poorest == [blocks(g._offset_planes)[0] for g in garblings]
    assert extend({}, [blocks(g.key)[0] for g in garblings]) == 128


def test_the_hash_takes_in_every_digit():
    decoder = Sample(*small_network()).decoder
    labels = torch.zeros_like(decoder.fingerprints[0])
    hashes = set()
    for digit in range(128):
        labels.zero_().view(torch.uint8)[0, digit // 8] = 1 << digit % 8
        hashes.add(blocks(fingerprints(decoder._circuit, [decoder._round_keys], labels[None]))[0])
    assert len(hashes) == 128


@pytest.mark.parametrize("realization", ["ring", "crt"])
def test_constants_cost_no_label_and_nothing_sent_differs_by_the_offset(realization):
    sizes = []
    for bias in False, True:
        sketch = Sketch()
        product = sketch.linear(sketch.input(4, 5), Geometry.dense(1, 4, 6), 4, bias)
        sketch.steps[product] = replace(sketch.steps[product], bits=16)
        sample = Sample(
            sketch, sketch.plan(sketch.argmax(sketch.rescale(product, 3), 6, 2)), realization=realization
        )
        inputs = sample.encoder.encode(X)
        view = [*blocks(sample.garbling.key), *blocks(sample.tables), *blocks(inputs)]
        assert not differ_by(sample.offset, view + blocks(sample.evaluate(inputs)))
        sizes.append(len(view))
    assert sizes[0] == sizes[1]


def tensors_reachable_from(owner):
    seen, waiting = set(), [owner]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, torch.Tensor):
            yield thing
        elif id(thing) not in seen and not callable(thing):
            seen.add(id(thing))
            waiting += gc.get_referents(thing)


def test_the_results_owner_holds_no_weight_and_nothing_that_gives_the_offset(secure, images):
    tables, input_owner, result_owner = Garbler(secure).garble()
    ((_, offset),) = input_owner._encoder._unused.values()
    answer = Evaluator(secure).evaluate(tables, input_owner.encode(images[:1]))
    tensors = list(tensors_reachable_from(result_owner))
    storages = (torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in tensors)
    held = [block for data in storages for block in blocks(data[: len(data) // 16 * 16])]
    assert len(held) > 2 * len(answer)
    assert not differ_by(blocks(offset)[0], held + blocks(answer))
    weights = secure.latest_plan()[1].weights.values()
    assert not any(x.is_floating_point() or any(x is weight for weight in weights) for x in tensors)


def test_one_circuit_never_encodes_two_samples_of_a_batch():
    sketch = Sketch()
    sample = Sample(sketch, sketch.plan(sketch.rescale(sketch.input(4, 9), 2)))
    with pytest.raises(ValueError, match="cannot encode"):
        encode_batch([sample.encoder], sketch.samples(2))


@pytest.mark.parametrize("realization", ["ring", "crt", "boolean"])
def test_no_byte_of_the_garblers_old_memory_travels_in_the_tables(realization):
    sketch, plan = small_network()
    network = Network(circuit_of(plan, realization), sketch.weights)
    first, second = (StoredTables.empty(network.circuit) for _ in range(2))
    for tables, stale in (first, 0), (second, 255):
        tables.data.fill_(stale)
        Garbling(network, sketch.weights, seed(0)).garble(tables)
    assert torch.equal(first.data, second.data)


def test_every_circuit_of_every_garbler_is_fresh(secure, images):
    seen, first = [], Garbler(secure)
    for garbler in (first, first, Garbler(secure)):
        torch.manual_seed(0)
        tables, input_owner, _ = garbler.garble()
        seen += [*blocks(tables.key), *blocks(input_owner.encode(images[:1]))]
    assert len(set(seen)) == len(seen)


@pytest.mark.usefixtures("_every_instruction_set")
def test_tables_streamed_in_parts_are_the_stored_ones(monkeypatch):
    """Or a part could start its tweaks again, and both sides would still agree."""
    monkeypatch.setattr(table_module, "_PART_BYTES", 1)
    sketch = Sketch()
    circuit = circuit_of(sketch.plan(sketch.rescale(sketch.input(48, 9), 2, kept=4, rectify=True)))
    network, links, stored = Network(circuit, {}), mock.Mock(), StoredTables.empty(circuit)
    for tables in (stored, OutgoingTables(links, "evaluator", circuit.device)):
        Garbling(network, {}, seed(0)).garble(tables)
    parts = [blocks(call.args[1]) for call in links.send.call_args_list]
    assert len(parts) >= 3
    assert list(itertools.chain(*parts[:3])) == blocks(stored.data)[: 3 * len(parts[0])]


@pytest.mark.parametrize("x", [X, TOO_LARGE], ids=["in range", "out of range"])
def test_every_digit_of_every_output_label_is_authenticated(x):
    sample = Sample(*small_network(kept=6))
    labels = sample.evaluate(sample.encoder.encode(x))
    assert sample.decoder.decode(labels).out_of_range.item() == (x is TOO_LARGE)
    for wire, digit in itertools.product(range(len(labels)), range(128)):
        changed = labels.clone()
        changed.view(torch.uint8)[wire, digit // 8] ^= 1 << digit % 8
        with pytest.raises(ProtocolAbort):
            sample.decoder.decode(changed)


def test_labels_from_another_circuit_or_another_wire_are_refused():
    first, second = (Sample(*small_network(), number) for number in (1, 2))
    labels = first.evaluate(first.encoder.encode(X))
    with pytest.raises(ProtocolAbort, match="another circuit"):
        second.decoder.decode(labels)
    with pytest.raises(ProtocolAbort):
        first.decoder.decode(labels.roll(1, 0))


@pytest.mark.parametrize("x", [X, TOO_LARGE], ids=["in range", "out of range"])
@pytest.mark.parametrize("target", ["tables", "labels", "key"])
def test_a_changed_bit_aborts_or_leaves_the_result_right(target, x):
    sketch, plan = small_network(kept=6)
    sample, expected = Sample(sketch, plan), Simulator(plan, sketch.weights)([x[0][None]])
    labels, choose, aborts = sample.encoder.encode(x), random.Random(0), 0
    data = (
        {"tables": sample.tables, "labels": labels, "key": sample.garbling.key}[target]
        .view(torch.uint8)
        .view(-1)
    )
    for _ in range(400):
        byte, bit = choose.randrange(len(data)), 1 << choose.randrange(8)
        data[byte] ^= bit
        try:
            assert_same(sample.decoder.decode(sample.evaluate(labels)), expected)
        except ProtocolAbort:
            aborts += 1
        data[byte] ^= bit
    # Half the rows are never opened, and most of these small tables is padding.
    assert 20 < aborts < 200 if target == "tables" else aborts == 400


@pytest.mark.parametrize("realization", ["crt", "boolean"])
def test_changed_tables_abort_or_leave_the_result_right_in_other_realizations(realization):
    sketch, plan = small_network(kept=6)
    sample, choose, aborts = Sample(sketch, plan, realization=realization), random.Random(0), 0
    labels, expected = sample.encoder.encode(X), Simulator(plan, sketch.weights)([X[0][None]])
    assert not differ_by(
        sample.offset, blocks(sample.tables) + blocks(labels) + blocks(sample.evaluate(labels))
    )
    for _ in range(60):
        where = choose.sample(range(len(sample.tables)), 8)
        sample.tables[where] ^= 4
        try:
            assert_same(sample.decoder.decode(sample.evaluate(labels)), expected)
        except ProtocolAbort:
            aborts += 1
        sample.tables[where] ^= 4
    assert aborts > 10


def test_a_circuit_encodes_once():
    encoder = Sample(*small_network()).encoder
    encoder.encode(X)
    with pytest.raises(SecinferError, match="garble another"):
        encoder.encode(X)


def test_a_failed_attempt_uses_the_circuit_up():
    encoder = Sample(*small_network()).encoder
    with pytest.raises(ValueError, match="cannot encode"):
        encoder.encode([torch.tensor([1, 2, 3])])
    with pytest.raises(SecinferError, match="garble another"):
        encoder.encode(X)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_circuit_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match="second input"):
        duplicate(Sample(*small_network()).encoder)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_use_its_parents_circuit():
    encoder = Sample(*small_network()).encoder
    if (child := os.fork()) == 0:
        try:
            encoder.encode(X)
        except SecinferError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    encoder.encode(X)
