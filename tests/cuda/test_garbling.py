"""The garbling kernels make the CPU's very bytes, so either device evaluates what the other garbled."""

import pytest
import torch

import secinfer
from secinfer.backends.garbled.tables import StoredTables
from secinfer.garbling import Evaluator, Garbler
from secinfer.ops import garbling
from secinfer.plan.simulator import Simulator
from tests.api.helpers import cnn, noise
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.garbled.sample import Sample


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("case", ["rescale by 0", "relu by 11", "maxima", "argmax", "residual_block"])
def test_tables_and_labels_equal_the_cpus(gpu, monkeypatch, case, ring):
    sketch = Sketch()
    plan, inputs = CASES[case](sketch, RINGS[ring]), sketch.samples(1)
    twin = Sample(sketch, plan)
    labels = twin.encoder.encode([x[0] for x in inputs])
    answer = twin.evaluate(labels)

    monkeypatch.setattr(garbling, "kernels", gpu.ops)
    sample = Sample(sketch, plan, device=gpu.device)
    assert torch.equal(sample.tables.cpu(), twin.tables)
    assert torch.equal(sample.evaluate(labels), answer)
    expected = Simulator(plan, sketch.weights)(inputs)
    assert all(map(torch.equal, sample.decoder.decode(answer).outputs, expected.outputs))


@pytest.mark.parametrize(
    ("garbles_on_card", "evaluates_on_card"), [(True, False), (False, True), (True, True)]
)
def test_the_steps_mix_devices(card, garbles_on_card, evaluates_on_card):
    images = noise(8, 2, 10, 10)
    secure = secinfer.compile(cnn(), images, backend="garbled")
    tables, input_owner, result_owner = Garbler(secure, card.device if garbles_on_card else "cpu").garble()
    evaluator = Evaluator(secure, card.device if evaluates_on_card else "cpu")
    y = result_owner.decode(evaluator.evaluate(tables, input_owner.encode(images[:1])))
    assert torch.equal(y, secure.simulate(images[:1]))


@pytest.mark.parametrize("realization", ["auto", "ring", "crt", "boolean"])
def test_prepared_and_streamed_in_one_call(card, realization):
    images = noise(8, 2, 10, 10)
    with secinfer.compile(cnn(), images, backend=secinfer.Garbled(realization), device=card.device) as secure:
        secure.prepare(2)
        assert torch.equal(secure(images[:3]), secure.simulate(images[:3]))


def test_a_stream_of_parts_starts_each_at_its_own_element(gpu, monkeypatch):
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.input(300, 6), 2, rectify=True))
    twin = Sample(sketch, plan)

    def in_parts(tables, layer):
        ((_, table),) = whole(tables, layer)
        for tile in range(0, len(table), 7):
            yield tile * garbling.TABLE_TILE, table[tile : tile + 7]

    whole = StoredTables.parts
    monkeypatch.setattr(StoredTables, "parts", in_parts)
    monkeypatch.setattr(garbling, "kernels", gpu.ops)
    assert torch.equal(Sample(sketch, plan, device=gpu.device).tables.cpu(), twin.tables)
