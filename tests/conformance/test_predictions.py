"""Predictions for calls in several pieces and lanes, prepared or not. Other files check each operation."""

import pytest

from secinfer import Garbled, Network, Quad, Tabula, Trio
from secinfer.backends.garbled import tables
from secinfer.backends.mpc import backend as mpc
from secinfer.backends.tabula import circuit
from secinfer.backends.tabula.gadgets import base
from secinfer.backends.tabula.linear import schedule
from secinfer.runtime import Session
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.conformance.predicted import assert_predicted


def assert_calls_predicted(backend, sketch, plan, batches, network=None):
    session = Session(backend, network=network)
    for samples in batches:
        inputs = sketch.samples(samples)
        assert_predicted(backend, plan, samples, session.run(plan, sketch.weights, inputs)[1])
        preparing = session.prepare(plan, sketch.weights, samples)
        assert_predicted(backend, plan, samples, session.run(plan, sketch.weights, inputs)[1], preparing)
    session.close()


@pytest.mark.parametrize(
    ("backend", "network", "batches"),
    [
        (Trio(), None, [7]),
        (Quad(), None, [7]),
        (Quad(lanes=3), None, [2, 13]),
        (Trio(), Network(mbit=1e5), [1, 14, 4]),
        (Quad(rotate=True), None, [5, 25]),
    ],
    ids=str,
)
def test_shares_in_pieces_and_lanes(monkeypatch, backend, network, batches):
    sketch = Sketch()
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    monkeypatch.setattr(mpc, "_PIECE_ELEMENTS", 2 * plan.peak_size())
    backend = (backend.over(network) if network else backend).on(["cpu"])
    assert_calls_predicted(backend, sketch, plan, batches, network)


@pytest.mark.parametrize("backend", [Tabula(), Tabula(preprocessing="dealer")], ids=["joint", "dealer"])
def test_tables_in_pieces_and_parts(monkeypatch, backend):
    sketch = Sketch(rounds_at_random=True)
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    monkeypatch.setattr(circuit.Circuit, "piece", 2)
    monkeypatch.setattr(base, "PART_TRANSFERS", 1500)
    monkeypatch.setattr(schedule, "_MESSAGE_WORDS", 1)
    assert_calls_predicted(backend, sketch, plan, [3])


def test_circuits_in_pieces_and_parts(monkeypatch):
    sketch = Sketch()
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    monkeypatch.setattr(Garbled, "piece", lambda *_: 3)
    monkeypatch.setattr(tables, "_PART_BYTES", 100_000)
    assert_calls_predicted(Garbled("ring"), sketch, plan, [1, 5])
