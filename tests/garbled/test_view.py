"""No sum of bits in the evaluator's whole view of a ReLU says anything about its input.

Dash masks the sign with the colour of the other operand's zero label. The evaluator sees that operand
under the same mask, so the two cancel. Each value looks uniform by itself; this check looks at all sums.
"""

from dataclasses import replace

import pytest
import torch

from secinfer.backends.garbled.evaluator import Evaluation
from secinfer.backends.garbled.garbler import Garbling
from secinfer.backends.garbled.tables import StoredTables
from secinfer.ops.garbling import Gate, Labels
from tests.conformance.plans import Sketch
from tests.garbled.sample import Sample
from tests.garbled.spans import as_number, columns, extend, leaks

BITS, ELEMENTS = 4, 8192
MAKE_A_WIRE = (Gate.LOAD, Gate.XOR, Gate.NOT, Gate.AND, Gate.PLANE)


class Recording:
    """Runs each layer of single elements once more, to keep its table and the label of every wire in it."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.labels, self.tables, self.operands = [], [], []

    def _run_gates(self, call, source, result):
        super()._run_gates(call, source, result)
        if call.elements != ELEMENTS:
            return
        gates, stored, latest = [], 0, {}
        for kind, wire, a, b in call.gates.tolist():
            if kind not in (Gate.STORE, Gate.STORE_LABEL):
                gates.append([kind, wire, a, b])
            if kind == Gate.AND:
                self.operands.append((len(self.labels) + latest[a], len(self.labels) + latest[b]))
            if kind in MAKE_A_WIRE:
                gates.append([Gate.STORE, wire, stored, 0])
                latest[wire], stored = stored, stored + 1
        wires = torch.empty(stored, ELEMENTS, 2, dtype=torch.int64)
        super()._run_gates(
            call._replace(gates=torch.tensor(gates, dtype=torch.int32)), source, Labels(None, wires)
        )
        self.labels += wires
        self.tables += call.table.transpose(0, 1).flatten(1, 2)


class RecordingGarbling(Recording, Garbling):
    pass


class RecordingEvaluation(Recording, Evaluation):
    pass


def view_of(sample, x):
    evaluation = RecordingEvaluation(sample.network, sample.garbling.key)
    evaluation.outputs(sample.encoder.encode(x), StoredTables(sample.tables))
    basis = {}
    extend(basis, [as_number([1] * ELEMENTS)])
    for labels in evaluation.labels + evaluation.tables:
        extend(basis, columns(labels))
    assert len(basis) < ELEMENTS - 1000, "with too few elements, the view would span everything"
    return basis, evaluation


@pytest.fixture(scope="module")
def relu():
    sketch = Sketch()
    digits = sketch.add((sketch.input(ELEMENTS, BITS),), (1,))  # so that the view has both conversions
    checked = sketch.rescale(digits, 1, kept=3, rectify=True)
    sample = Sample(sketch, sketch.plan(sketch.gather((checked,), 1, 1)), garbling=RecordingGarbling)
    (x,) = sketch.samples(1)
    basis, evaluation = view_of(sample, x)
    return x[0], basis, sample.garbling, evaluation


def test_the_view_says_nothing_of_the_input(relu):
    x, basis, *_ = relu
    assert not leaks(basis, x)


def test_the_check_catches_dashs_mask(relu):
    x, basis, garbling, evaluation = relu
    assert garbling.operands
    for operand, sign in garbling.operands:
        true_sign = (garbling.labels[sign] ^ evaluation.labels[sign])[:, 0] & 1
        leaky = dict(basis)
        extend(leaky, [as_number(true_sign ^ garbling.labels[operand][:, 0] & 1)])
        assert leaks(leaky, x)


def test_the_check_catches_a_label_of_zero_in_the_view(relu):
    x, basis, garbling, _ = relu
    leaky = dict(basis)
    extend(leaky, columns(garbling.labels[-1]))
    assert leaks(leaky, x)


def test_the_view_of_a_boolean_sum_says_nothing_of_its_bias():
    """The evaluator's label of each bit of the bias is public: it is all zeros."""
    sketch = Sketch()
    total = sketch.add((sketch.input(ELEMENTS, 2),), (1,), bias_size=ELEMENTS)
    sketch.steps[total] = replace(sketch.steps[total], bits=3)
    bias = sketch.weights["w0"] = sketch.integers([ELEMENTS], 2)
    sample = Sample(sketch, sketch.plan(), realization="boolean")
    basis, evaluation = view_of(sample, sketch.samples(1)[0])
    assert evaluation.operands
    assert not leaks(basis, bias)
