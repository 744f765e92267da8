import json
from dataclasses import asdict

import msgspec
import pytest
import torch

import secinfer
from secinfer import ProtocolAbort, Quad, Tabula, Trio
from secinfer.net import meter
from secinfer.net.meter import BEGIN, END, Meter
from secinfer.net.watch import LONGEST_NOTE
from secinfer.runtime.cluster import notes
from tests.deploy.conftest import cluster, saved  # noqa: F401
from tests.deploy.models import compiled, inputs, tiny

X = inputs(3)


def sent(cost):
    return {(x["step"], x["party"]): (x["offline_bytes"], x["online_bytes"]) for x in cost.steps}


def assert_adds_up(cost, offline, online):
    for table in cost.layers, cost.steps:
        records = json.loads(json.dumps(table.records()))
        assert [sum(x[f"{key}_bytes"] for x in records) for key in ("offline", "online")] == [offline, online]
        assert all(
            value >= 0 for x in records for key, value in x.items() if "_" in key and value is not None
        )


def assert_run_adds_up(secure):
    run = secure.last_run
    assert_adds_up(run, run.offline.bytes, run.online.bytes)
    for party in "client", *secure.backend.servers:
        own = [x for x in run.layers if x["party"] == party]
        assert sum(x["working_seconds"] or 0 for x in own) > 0


@pytest.mark.parametrize(
    "backend",
    ["trio", "quad", "garbled", "tabula", Quad(lanes=2), Trio(rotate=True), Tabula(preprocessing="dealer")],
    ids=str,
)
def test_the_layers_add_up_to_the_totals(backend):
    with secinfer.compile(tiny(), inputs(64), backend=backend) as secure:
        secure(X)
        assert_run_adds_up(secure)
        assert sum(sum(size) for (step, _), size in sent(secure.last_run).items() if step > 0) > 0
        cost = secure.prepare(3)
        assert_adds_up(cost, cost.bytes, 0)
        assert sum(size for (step, _), (size, _) in sent(cost).items() if step > 0) > 0
        secure(X)
        assert_run_adds_up(secure)
        assert json.dumps([asdict(cost), asdict(secure.last_run)])


def test_processes_count_what_threads_do(saved):  # noqa: F811
    with secinfer.load(saved("garbled"), launch="processes") as far, secinfer.load(saved("garbled")) as near:
        far(X), near(X)
        assert_run_adds_up(far)
    assert sent(far.last_run) == sent(near.last_run)


@pytest.mark.parametrize("backend", ["trio", "quad", "garbled", "tabula"])
def test_a_cluster_counts_what_threads_do(cluster, saved, backend):  # noqa: F811
    remote = cluster(backend).connect()
    with secinfer.load(saved(backend)) as local:
        remote(X), local(X)
        assert_run_adds_up(remote)
        assert sent(remote.last_run) == sent(local.last_run)
        assert sent(remote.prepare(2)) == sent(local.prepare(2))


def test_groups_of_workers_add_up(cluster):  # noqa: F811
    remote = cluster(workers=2).connect()
    remote(X)
    assert_run_adds_up(remote)


def test_a_server_keeps_the_time_of_its_homomorphic_work_to_itself(cluster):  # noqa: F811
    def withheld(cost):
        return {(x["party"], x["operations"]) for x in cost.steps if x["working_seconds"] is None}

    remote = cluster("tabula").connect()
    remote(X)
    assert withheld(remote.last_run) == withheld(remote.prepare(3)) == {("server0", "linear")}
    remote(X)
    assert not withheld(remote.last_run)


def test_waiting_is_told_from_working(saved):  # noqa: F811
    with secinfer.load(saved(), network=secinfer.Network(rtt_ms=4)) as secure:
        secure(X[:1])
    run = secure.last_run
    assert run.layers["(end)"]["client"]["waiting_seconds"] >= 0.002


def test_the_table_prints_and_renders(saved):  # noqa: F811
    (secure := secinfer.load(saved()))(X)
    text, html = secure.last_run.layers.text(200), secure.last_run.layers._repr_html_()
    for word in "server2", "waiting", "offline", "(end)", "total":
        assert word in text
        assert word in html
    secure(X[:0])
    assert "Nothing ran" in repr(secure.last_run.layers)


def test_a_long_call_keeps_few_marks(monkeypatch):
    monkeypatch.setattr(meter, "_MOST_MARKS", 16)
    counter = Meter()
    for _ in range(100):
        counter.sweep(1)
        for step in range(5):
            counter.enter(step)
            counter.sending(step, offline=False)
    assert counter.samples_done(5) == pytest.approx(99 + 6 / 7)
    counter.enter()
    assert len(counter._marks) < 30
    assert [x.online_bytes for x in counter.tallies()] == [0, 100, 200, 300, 400]


@pytest.mark.parametrize(
    "tallies",
    [
        [(END - 1, 0, 0, 0, 0, False)],
        [(10**6, 0, 0, 0, 0, False)],
        [(0, -1, 0, 0, 0, False)],
        [(0, torch.nan, 0, 0, 0, False)],
        [(0, 0, 0, 1 << 60, 0, False)],
        [(0, 0, 0, 0, 0, False)] * (notes.MOST_TALLIES + 2),
    ],
    ids=range(6),
)
def test_a_peer_s_tallies_are_checked(tallies):
    note = msgspec.msgpack.encode(notes.Done(tallies, (0, 0), 0))
    with pytest.raises(ProtocolAbort, match="server0"):
        notes.decode("server0", note, notes.Done).meter("server0", compiled().public_plan()[1])


def test_the_longest_plan_s_tallies_fit_in_a_note():
    counter, size = Meter(), 1 << 33
    for step in range(BEGIN, 2 * notes.MOST_TALLIES):
        counter.enter(step)
        counter.sending(size, offline=False), counter.sending(size, offline=True)
    counter.enter()
    note = notes.encode(notes.Done.of(counter, lambda tally: False))
    assert 2 * len(note) < LONGEST_NOTE
    assert sum(x[3] for x in notes.decode("a", note, notes.Done).tallies) == counter.bytes_sent[False]
