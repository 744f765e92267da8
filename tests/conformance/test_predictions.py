"""Predictions for calls in several pieces and lanes, prepared or not. Other files check each operation."""

from functools import partial

import pytest

from secinfer import Garbled, Network, Quad, ResourceError, Tabula, Trio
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
        (Trio(), Network(mbit=1e5), [1, 14]),
        (Quad(rotate=True), None, [5]),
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


@pytest.mark.parametrize(("circuits", "piece"), [(0.05, 3), (2, 11)], ids=["cut", "bundled"])
def test_circuits_in_pieces_and_parts(monkeypatch, circuits, piece):
    sketch = Sketch()
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    monkeypatch.setattr(Garbled, "piece", lambda *_: piece)
    one = Garbled("ring").planned(plan).circuit.table_bytes
    monkeypatch.setattr(tables, "_PART_BYTES", int(circuits * one))
    assert_calls_predicted(Garbled("ring"), sketch, plan, [1, piece + 2])


@pytest.mark.parametrize("backend", [Trio(), Quad(), Garbled("ring"), Tabula()], ids=lambda kind: kind.name)
def test_the_guard_refuses_just_what_is_predicted_not_to_fit(backend):
    sketch = Sketch(rounds_at_random=backend.rounds_at_random)
    plan = sketch.plan(sketch.rescale(sketch.input(9, 17), 5, rectify=True))
    session, inputs = Session(backend), sketch.samples(3)
    jobs = {False: partial(session.run, plan, {}, inputs), True: partial(session.prepare, plan, {}, 3)}
    for prepared, job in jobs.items():
        session._memory = backend.predict(plan, 3, prepared=prepared).memory - 1
        with pytest.raises(ResourceError, match="needs about"):
            job()
        session._memory += 1
        job()
    session.close()


def test_a_billion_samples_cost_what_their_pieces_do():
    plan = CASES["residual_block"](Sketch(), RINGS["32-bit"])
    piece = Trio().piece(plan)
    one, all_of_them = (Trio().predict(plan, pieces * piece) for pieces in (1, 10**9 // piece))
    assert all_of_them.online == one.online.times(10**9 // piece)


def test_multiply_adds_are_each_partys():
    sketch = Sketch(rounds_at_random=True)
    plan = sketch.plan(sketch.dense(sketch.input(7, 8), 5, 4))
    for backend, offline, online in (
        (Trio(), 1, 2),
        (Quad(), 1, 3),
        (Garbled("ring"), 128, 128),
        (Tabula(), 0, 1),
    ):
        row = backend.predict(plan, 3).rows[2]
        assert (row.offline.multiply_adds_32, row.online.multiply_adds_32) == (105 * offline, 105 * online)
