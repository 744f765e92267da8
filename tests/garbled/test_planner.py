"""The realizations, the choice among them, and the cost model."""

import gc
import itertools
import json
import random
import weakref
from dataclasses import asdict, replace

import pytest
import torch
from torch import nn

import secinfer
from secinfer import FormatError, Garbled, Network, ResourceError, garbling
from secinfer.backends.garbled import rates, shift_add
from secinfer.backends.garbled.backend import CHOICE
from secinfer.backends.garbled.forms import number_of
from secinfer.backends.garbled.lowering import lower
from secinfer.backends.garbled.stretches import Kind
from secinfer.backends.garbled.work import Work
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.ops.geometry import Geometry
from secinfer.plan import codec
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Session
from tests.conformance import plans
from tests.conformance.plans import Sketch
from tests.garbled.sample import Sample, assert_same, circuit_of, small_network

REALIZATIONS = ["ring", "crt", "boolean"]


def mixed(sketch):
    """Four stretches. Two of them read one value, and one has a product."""
    x = sketch.rescale(sketch.dense(sketch.input(5, 6), 6, 4), 3, kept=6, rectify=True)
    left = sketch.rescale(sketch.dense(x, 6, 3), 2)
    right = sketch.not_negative(sketch.add((sketch.product(x, x), x), (-1, 9), bias_size=3))
    return sketch.plan(sketch.argmax(sketch.add((left, right), (1, 40)), 3, 2), right)


def all_choices(plan):
    backend = Garbled()
    return list(itertools.product(*map(backend._kinds, backend.layout(plan).stretches)))


def priced(**times):
    """Options whose rates are the same on any machine."""
    return Garbled(_rates=[times.get(unit.name, 1) for unit in Work])


def test_any_mix_of_labels_equals_the_simulator():
    sketch = Sketch()
    plan = mixed(sketch)
    inputs = [x >> torch.arange(24)[:, None] % 3 for x in sketch.samples(24)]
    flags = set()
    for at, choice in enumerate(random.Random(0).sample(all_choices(plan), 24)):
        sample = Sample(sketch, plan, circuit=lower(Garbled().layout(plan), choice))
        result = sample.decoder.decode(sample.evaluate(sample.encoder.encode([inputs[0][at]])))
        assert_same(result, Simulator(plan, sketch.weights)([inputs[0][at : at + 1]]))
        flags.add(result.out_of_range.item())
    assert flags == {False, True}


def test_the_search_finds_the_smallest_of_all_mixes():
    plan = mixed(Sketch())
    layout = Garbled().layout(plan)
    sizes = [lower(layout, choice).table_bytes for choice in all_choices(plan)]
    assert Garbled(objective="size").planned(plan).circuit.table_bytes == min(sizes)
    assert min(sizes) < min(circuit_of(plan, realization).table_bytes for realization in REALIZATIONS)


def test_the_choice_follows_the_rates_and_the_network():
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.dense(sketch.input(64, 8), 64, 8), 8))
    slow_ring = priced(PRODUCT_32=10**4, AND_GATE=10**4)
    assert priced(RESIDUE_PRODUCT=10**6, AND_GATE=10**6).planned(plan).choice == [Kind.RING]
    assert replace(slow_ring, realization="crt").planned(plan).choice == [Kind.PRIMES]
    assert slow_ring.planned(plan).choice == [Kind.PRIMES]
    assert priced(PRODUCT_32=10**6, RESIDUE_PRODUCT=10**6).planned(plan).choice == [Kind.BOOLEAN]
    smallest = Garbled(objective="size").planned(plan).choice
    assert slow_ring.over(Network(mbit=1)).planned(plan).choice == smallest != [Kind.PRIMES]


def test_another_host_agrees_without_measuring(monkeypatch):
    sketch = Sketch()
    plan, here = mixed(sketch), Garbled().on(["cpu"])
    dealt = here.deal(plan, sketch.weights)
    monkeypatch.setattr(rates, "measured", None)
    there = Garbled(**json.loads(json.dumps(asdict(here)))).on(["cpu"])
    copy = codec.decode(codec.encode(plan))
    assert torch.equal(there.choice(copy), dealt["server0"][CHOICE])
    assert there.prepared_bytes(copy) == here.prepared_bytes(plan)
    assert Garbled(objective="size").on(["cpu"]).choice(plan).numel()


def test_an_evaluator_follows_a_garbler_that_chose_otherwise(model, images):
    backends = priced(PRODUCT_32=10**6), priced(RESIDUE_PRODUCT=10**6, AND_GATE=10**6)
    first, second = (secinfer.compile(model, images, backend=backend) for backend in backends)
    tables, input_owner, result_owner = garbling.Garbler(first).garble()
    assert not torch.equal(tables.choice, second.backend.choice(second.latest_plan()[1].plan))
    answer = garbling.Evaluator(second).evaluate(tables, input_owner.encode(images[:1]))
    assert torch.equal(result_owner.decode(answer), first.simulate(images[:1]))


def test_a_role_refuses_a_choice_that_its_options_do_not_allow():
    sketch, plan = small_network()
    held = Garbled("ring").deal(plan, sketch.weights)["server0"]
    choice = held.pop(CHOICE)
    for wrong in None, choice[1:], choice.long(), choice + 1, choice + 99:
        with pytest.raises(FormatError, match="choice of labels"):
            Garbled("ring").server(plan, "server0", held | ({} if wrong is None else {CHOICE: wrong}))


@pytest.mark.parametrize("realization", [*REALIZATIONS, "auto"])
def test_the_predicted_tables_are_what_the_link_counts(model, images, realization):
    with secinfer.compile(model, images, backend=Garbled(realization)) as secure:
        prediction = garbling.predict(secure)
        assert secure.prepare(1).bytes == prediction.total.size + SEED_BYTES
        assert torch.equal(secure(images[:2]), secure.simulate(images[:2]))
    assert (
        0.9 * prediction.total.size
        < sum(step.cost.size for step in prediction.steps)
        <= prediction.total.size
    )
    assert prediction.total.garbling > 0 < prediction.total.online
    assert all(word in str(prediction) for word in ("Linear", "Rescale", "total"))


def test_a_saved_model_keeps_its_choice(model, images, tmp_path, monkeypatch):
    with secinfer.compile(model, images, backend=priced(PRODUCT_32=10**6)) as secure:
        secure.save(tmp_path)
        monkeypatch.setattr(rates, "measured", None)
        with secinfer.load(tmp_path) as loaded:
            cost = loaded.prepare(1)
            assert cost.bytes == cost.stored_bytes == secure.prepare(1).stored_bytes
            assert torch.equal(loaded(images[:2]), secure.simulate(images[:2]))


def test_a_realization_that_cannot_fit_is_refused_with_its_size():
    sketch, g = Sketch(), Geometry(2000, 2000, 64, 2000, 2000, 4, (7, 7), padding=(3, 3))
    plan = sketch.plan(sketch.linear(sketch.input(g.in_size, 8), g, 8))
    with pytest.raises(ResourceError, match=r"needs about \d+\.\d TB"):
        Session(Garbled("boolean")).run(plan, sketch.weights, [torch.tensor(0).expand(1, g.in_size)])


def test_memory_covers_the_labels_that_are_alive():
    sketch = Sketch()
    plan = sketch.plan(sketch.dense(sketch.input(1 << 20, 8), 1, 8))
    digits = 2 * (1 << 20) * 128 * 4  # on both sides
    assert digits < Garbled("ring").memory(plan, 1).peak < 5 * digits


def test_a_users_own_base():
    sketch, plan = small_network()
    inputs, session = sketch.samples(3), Session(Garbled("crt", base=[13, 2, 3, 5, 7, 11]))
    assert_same(session.run(plan, sketch.weights, inputs)[0], Simulator(plan, sketch.weights)(inputs))
    session.close()
    assert session.backend.prepared_bytes(plan) != Garbled("crt", "size").prepared_bytes(plan)
    with pytest.raises(ValueError, match=r"At step 1: The base \[2, 3, 5\] is too small"):
        Session(Garbled("crt", base=[2, 3, 5])).run(plan, sketch.weights, inputs)


def test_a_lower_accuracy_zeroes_only_small_values_and_still_checks_the_range():
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.add((sketch.input(1024, 12),), (1,)), 0, kept=10, rectify=True))
    x, session = torch.arange(-512, 512)[None], Session(Garbled("crt", accuracy=0.99))
    result, _ = session.run(plan, sketch.weights, [torch.cat([x, x + 1])])
    session.close()
    assert result.out_of_range.tolist() == [False, True]
    wrong = result.outputs[0][0] != x[0].relu()
    assert not result.outputs[0][0][wrong].any()
    assert 0 < wrong.sum() <= x[0][wrong].max() <= 0.01 * 2310  # the base for 11 bits


def test_a_lower_accuracy_leaves_exact_the_signs_and_clamps_that_proofs_rely_on():
    sketch, backend = Sketch(), Garbled("crt", "size", accuracy=0.9)
    residues = sketch.add((sketch.input(64, 12),), (1,))
    plan = sketch.plan(sketch.not_negative(residues), sketch.rescale(residues, 0, rectify=True))
    x = torch.arange(-32, 32)[None]
    sample = Sample(sketch, plan, circuit=backend.circuit(plan, backend.choice(plan)))
    result = sample.decoder.decode(sample.evaluate(sample.encoder.encode(x)))
    assert_same(result, Simulator(plan, sketch.weights)([x]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"realization": "fast"}, "realization must be 'auto' or"),
        ({"objective": None}, "objective must be 'online' or"),
        ({"base": [3, 6]}, "not coprime"),
        ({"base": [86, 3]}, "unsafe"),
        ({"base": [2, 3], "realization": "ring"}, "for residues"),
        ({"accuracy": 0.99}, "needs realization='crt'"),
        ({"accuracy": 99, "realization": "crt"}, "accuracy must be"),
        ({"_rates": [1]}, "rates"),
    ],
)
def test_bad_options_are_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        Garbled(**options)


def test_weights_wider_than_the_plan_says_are_refused():
    sketch, plan = small_network()
    sketch.weights["w0"] *= 2
    for realization in "ring", "boolean":
        with pytest.raises(ValueError, match="do not fit 4 signed bits"):
            Sample(sketch, plan, realization=realization)


def test_a_smooth_table_is_cheaper_than_a_rough_one_and_both_are_right():
    index, sizes = torch.arange(-2048, 2048), []
    for smooth in True, False:
        sketch = Sketch()
        at = sketch.lookup(sketch.input(len(index), 12), 1, 9)
        if smooth:
            sketch.steps[at].table.copy_((index / 100).tanh().mul(255).round())
        sample = Sample(sketch, sketch.plan())
        result = sample.decoder.decode(sample.evaluate(sample.encoder.encode([index])))
        assert torch.equal(result.outputs[0], sketch.steps[at].table)
        sizes.append(sample.circuit.table_bytes // len(index) // 16)
    assert sizes[0] < sizes[1] < 800


def test_a_planned_choice_does_not_outlive_its_plan():
    plan = plans.CASES["maxima"](Sketch(), 10)
    Garbled("ring").predict(plan, 1)
    circuit = weakref.ref(Garbled("ring").planned(plan).circuit)
    del plan
    gc.collect()
    assert circuit() is None


@pytest.mark.parametrize("realization", REALIZATIONS)
def test_products_signs_and_functions_from_a_model(realization):
    class Gated(nn.Linear):
        def forward(self, x):
            return torch.sigmoid(super().forward(x)) * x + x.sign()

    torch.manual_seed(0)
    x = torch.randn(64, 4)
    with secinfer.compile(Gated(4, 4).eval(), x, backend=Garbled(realization), tolerance=0.05) as secure:
        assert torch.equal(secure(x[:2]), secure.simulate(x[:2]))


@pytest.mark.parametrize(("inputs", "bits", "weight_bits"), [(1, 6, 4), (2, 2, 2), (9, 3, 11), (40, 7, 6)])
def test_the_bound_that_rules_out_boolean_layers_is_below_their_count(inputs, bits, weight_bits):
    sketch = Sketch()
    plan = sketch.plan(sketch.dense(sketch.input(inputs, bits), 16, weight_bits))
    bound = shift_add.fewest_and_gates(plan.steps[1], number_of(plan.steps[0]))
    assert bound <= Garbled("boolean").planned(plan).circuit.work[Work.AND_GATE]
