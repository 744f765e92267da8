"""Jobs of several owners: their results, and what happens when one goes wrong."""

import threading

import pytest
import torch
from torch import nn

import secinfer
from secinfer.backends.garbled.backend import Garbled
from secinfer.backends.garbled.joint import JointEvaluator, JointGarbler
from secinfer.net import watch
from secinfer.runtime.cluster.config import Ownership
from secinfer.runtime.cluster.seat import Seat
from tests.api.helpers import noise
from tests.deploy.clusters import eventually
from tests.owners.sites import compiled, inputs, parts

X = inputs(3)


def assert_right(outcomes, x=X):
    assert isinstance(y := outcomes.pop("carol"), torch.Tensor), y
    assert torch.equal(y, compiled().simulate(*x))
    assert set(outcomes.values()) == {None}


def assert_all_fail(outcomes, words, kind=secinfer.LinkError):
    for error in outcomes.values():
        assert isinstance(error, kind)
        assert words in str(error)


def test_only_the_results_owner_gets_the_result_and_a_name_may_serve_again(site):
    servers = site()
    for x in X, inputs(1, seed=5), X:
        assert_right(servers.run(parts(*x)), x)


def test_an_input_owner_may_get_the_result_and_parts_may_be_any_boxes(site):
    servers = site(
        owners={
            "alice": Ownership(inputs=["image[:, :, :1]", "image[ :,1:,-1:]"]),
            "bob": Ownership(inputs=["image[:, :1, 3:]"], trusts_garbler=True),
            "carol": Ownership(inputs=["image[:, :, 1:3]"], result=True),
            "dave": Ownership(inputs=["extra[:]"], trusts_garbler=True),
        }
    )
    image, extra = X
    given = {"alice": (image[..., :1], image[:, 1:, 3:]), "bob": (image[:, :1, 3:],), "dave": (extra,)}
    assert_right(servers.run(given | {"carol": (image[..., 1:3],)}))


class Shifted(nn.Module):
    def forward(self, x, shift):
        return {"sum": x + shift, "rectified": (x - shift).relu()}


def test_an_argument_with_no_batch_axis_serves_as_many_samples_as_its_owner_says(site, tmp_path):
    x, shift = noise(8, 3), noise(3, seed=1)
    (local := secinfer.compile(Shifted(), (x, shift), backend="garbled")).save(tmp_path / "shifted")
    owners = {"alice": Ownership(inputs=["x"]), "bob": Ownership(inputs=["shift"], result=True)}
    servers = site(model=tmp_path / "shifted", owners=owners)
    assert_all_fail(servers.run({"alice": (x[:5],), "bob": (shift,)}), "bob has 1 sample(s)")
    servers.submit("alice", x[:5])
    y = servers.connect("bob")(shift, job="job", samples=5)
    torch.testing.assert_close(y, local.simulate(x[:5], shift), rtol=0, atol=0)


def test_calls_meet_by_their_jobs_name(site):
    servers, other = site(), inputs(3, seed=7)
    calls = {}
    for job, x, names in (
        ("a", X, ["alice"]),
        ("b", other, ["bob", "alice", "carol"]),
        ("a", X, ["carol", "bob"]),
    ):
        for name in names:
            servers.connect(name)  # a module's calls take turns
            calls[job, name] = servers.submit(name, *parts(*x)[name], job=job)
    for job, x in ("a", X), ("b", other):
        assert_right({name: calls[job, name].result(60) for name in parts(*x)}, x)


def test_a_batch_of_many_pieces_uses_up_the_prepared_circuits_first(site, model, monkeypatch):
    monkeypatch.setattr(Garbled, "piece", lambda *_: 2)
    servers, x = site(), inputs(21)
    with secinfer.connect(servers.path, "garbler", model=model) as garbler:
        garbler.prepare(24)
    carol = servers.connect("carol")
    assert_right(servers.run(parts(*x)), x)
    assert len(list(servers.folder.glob("material/**/*.unused"))) == 2 * 3
    prepared, records = carol.last_run.offline.bytes, carol.last_run.layers.records()
    assert sum(x["online_bytes"] for x in records) == carol.last_run.online.bytes
    assert {x["party"] for x in records if x["online_bytes"]} >= {"garbler", "server0"}
    assert not any(x["working_seconds"] or x["waiting_seconds"] for x in records)  # they may show the weights
    assert_right(servers.run(parts(*x)), x)
    assert not list(servers.folder.glob("material/**/*.safetensors"))
    assert (
        carol.last_run.offline.bytes - prepared
        > 17 * compiled().backend.prepared_bytes(compiled().public_plan()[1])["server0"]
    )
    with pytest.raises(secinfer.SecinferError, match="--as garbler"):
        carol.prepare(1)


def test_an_owner_that_never_comes_is_named(site):
    assert_all_fail(site(limits="gather_seconds = 1").run({"carol": ()}), "alice and bob did not connect")


def test_batches_of_different_sizes_are_refused(site):
    servers = site()
    outcomes = servers.run(parts(*X) | {"alice": (X[0][:2, :2],)})
    assert_all_fail(outcomes, "alice has 2 sample(s), bob has 3 sample(s)")
    assert_right(servers.run(parts(*X)))


def test_an_owner_cannot_wait_twice_in_one_job(site):
    servers = site()
    calls = []
    for _ in range(2):
        servers.connect("carol")
        calls.append(servers.submit("carol"))
    eventually(lambda: any(call.done() for call in calls))
    refused, waiting = sorted(calls, key=lambda call: not call.done())
    assert "already waiting" in str(refused.exception())
    given = parts(*X)
    del given["carol"]
    assert_right(servers.run(given) | {"carol": waiting.result(60)})


@pytest.mark.parametrize("lost", ["server0", "garbler"])
def test_a_lost_server_is_named_and_the_next_job_after_it_returns_succeeds(site, lost):
    servers = site()
    assert_right(servers.run(parts(*X)))
    servers.stop(lost)
    assert_all_fail(servers.run(parts(*X)), lost)
    servers.start(lost)
    assert_right(servers.run(parts(*X)))


def test_an_owner_that_is_lost_in_the_middle_is_named(site, monkeypatch):
    servers = site()
    with monkeypatch.context() as patch:
        patch.setattr("secinfer.crypto.transfer.Receiver.receive", lambda *_: 1 / 0)
        assert_all_fail(servers.run(parts(*X)), "alice")
    assert_right(servers.run(parts(*X)))


def fail_garbler(monkeypatch, when):
    def fail(*_):
        eventually(when)
        raise secinfer.ResourceError("the first cause")

    monkeypatch.setattr(JointGarbler, "__init__", fail)


def delay_garblers_farewell(monkeypatch, *, first, until):
    close = watch.Watch.close

    def staggered(self, farewell):
        if self.links.name == "garbler":
            with self._changed:
                self._post(first, watch.frame(farewell, watch.FAREWELL))
            eventually(until)
        close(self, farewell)

    monkeypatch.setattr(watch.Watch, "close", staggered)


def test_the_cause_reaches_those_who_first_hear_that_another_owner_has_left(site, monkeypatch):
    servers, joined, start = site(), threading.Event(), JointEvaluator.__init__
    monkeypatch.setattr(JointEvaluator, "__init__", lambda *args: joined.set() or start(*args))
    fail_garbler(monkeypatch, when=joined.is_set)
    calls = {}
    delay_garblers_farewell(monkeypatch, first="alice", until=lambda: all(x.done() for x in calls.values()))
    calls.update({name: servers.submit(name, *args) for name, args in parts(*X).items()})
    errors = {name: call.exception(60) for name, call in calls.items()}
    assert_all_fail(errors, "the first cause", secinfer.ResourceError)


@pytest.mark.parametrize("forgotten", [False, True])
def test_the_cause_reaches_an_owner_who_comes_to_the_evaluator_too_late(site, monkeypatch, forgotten):
    servers, call, tried = site(), Seat.call, []
    for name in parts(*X):
        servers.connect(name)
    evaluator = servers.hosts["server0"][0]
    eventually(lambda: not evaluator._attendants)
    if not forgotten:
        monkeypatch.setattr(evaluator, "_forget_ended", lambda: 0)

    def late(self, own, callees, *rest):
        if self.name == "garbler" or list(callees) != ["server0"]:
            return call(self, own, callees, *rest)
        eventually(lambda: not any(forgotten or x.is_alive() for x in [*evaluator._attendants.values()]))
        try:
            return call(self, own, callees, *rest)
        finally:
            tried.append(self.name)

    monkeypatch.setattr(Seat, "call", late)
    monkeypatch.setattr(watch, "CAUSE_SECONDS", 30)
    fail_garbler(monkeypatch, when=lambda: True)
    delay_garblers_farewell(monkeypatch, first="server0", until=lambda: len(tried) == 3)
    assert_all_fail(servers.run(parts(*X)), "the first cause", secinfer.ResourceError)


def test_a_cheating_evaluator_is_caught(site, monkeypatch):
    honest = JointEvaluator.outputs
    monkeypatch.setattr(JointEvaluator, "outputs", lambda *args: honest(*args).roll(1, 0))
    outcomes = site().run(parts(*X))
    assert isinstance(outcomes.pop("carol"), secinfer.ProtocolAbort)
    assert_all_fail(outcomes, "carol left")


def test_a_bad_call_is_refused_before_anything_is_sent(site):
    servers, image = site(), X[0][:, :2]
    alice = servers.connect("alice")
    servers.stop("garbler")
    with pytest.raises(ValueError, match="needs job="):
        alice(image)
    with pytest.raises(ValueError, match=r"alice supplies image\[:, :2\].*\[batch, 2, 4\].*\[3, 3, 4\]"):
        alice(X[0], job="job")
    with pytest.raises(ValueError, match="from 1 to"):
        alice(image[:0], job="job")
    with pytest.raises(secinfer.RangeError, match=r"image\[:, :2\].*sample 1"):
        alice(image * torch.tensor([1, 1000, 1])[:, None, None], job="job")
