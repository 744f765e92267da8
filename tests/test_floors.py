"""What the floors benchmark counts. Nothing is timed."""

from collections import Counter

from benchmarks.floors import work
from benchmarks.floors.cases import CASES, SETTINGS
from benchmarks.floors.rates import AES, MEMORY, TLS, products
from benchmarks.floors.subject import Subject
from secinfer import Trio
from secinfer.ops.geometry import Geometry
from tests.conformance.plans import Sketch


def test_every_row_names_a_setting_and_a_way_in():
    for case in CASES.values():
        assert case.rows.keys() <= SETTINGS.keys()
        assert all(hasattr(Subject, way.split(":")[0]) for ways in case.rows.values() for way in ways.split())


def test_taps_that_meet_padding_are_no_part_of_a_floor():
    sketch, g = Sketch(), Geometry(2, 2, 4, 2, 2, 4, (3, 3), padding=(1, 1))
    plan = sketch.plan(sketch.linear(sketch.input(g.in_size, 8), g, 8))
    needs, predicted = work.running(Trio(), plan, 5, TLS), Trio().predict(plan, 5)
    assert needs[products(32)] == 3 * 5 * g.multiply_adds * 4 // 9
    assert needs[TLS] == predicted.offline.bytes + predicted.online.bytes
    assert not needs[MEMORY]


def test_reading_the_weights_counts_only_where_it_is_slower_than_multiplying(monkeypatch):
    monkeypatch.setattr(work, "reading_seconds", lambda size: size / 10)
    rates, needs = {products(32): 2, AES: 4}, Counter({products(32): 6, AES: 4})
    assert work.floor_terms(needs + Counter({work.WEIGHTS: 20}), rates) == {products(32): 3, AES: 1}
    assert work.floor_terms(needs + Counter({work.WEIGHTS: 40}), rates) == {work.WEIGHTS: 4, AES: 1}
