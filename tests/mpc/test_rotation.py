"""Roles that rotate among the servers."""

import itertools
import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial

import pytest
import torch

from secinfer import LinkError, Network, ProtocolAbort, Quad, Trio
from secinfer.backends.lanes import Lanes
from secinfer.backends.mpc.party import Party
from secinfer.backends.mpc.trio.protocol import TrioProtocol
from secinfer.net.channels import Channel
from secinfer.net.memory import MemoryLinks
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Session
from tests.conformance.plans import CASES, RINGS, Sketch
from tests.net.parties import connect_over_tls, together

both = pytest.mark.parametrize(("kind", "assignments"), [(Trio, 6), (Quad, 12)])


@pytest.fixture
def sent(monkeypatch):
    """Every message, as (sender, receiver, bytes)."""
    messages, exchange = [], MemoryLinks.exchange

    def record(self, sends, receives, **options):
        messages.extend((self.name, peer, x.numpy().tobytes()) for peer, x in sends.items())
        return exchange(self, sends, receives, **options)

    monkeypatch.setattr(MemoryLinks, "exchange", record)
    return messages


def block():
    sketch = Sketch()
    return sketch, CASES["residual_block"](sketch, RINGS["32-bit"])


@both
def test_every_link_carries_the_same_even_with_batches_of_one(kind, assignments, sent):
    sketch, plan = block()
    session = Session(kind(rotate=True))
    session.run(plan, sketch.weights, sketch.samples(1))
    sent.clear()
    for _ in range(assignments):
        session.run(plan, sketch.weights, sketch.samples(1))
    session.close()
    carried = Counter()
    for sender, receiver, message in sent:
        carried[sender, receiver] += len(message)
    assert len({carried[link] for link in itertools.permutations(kind.servers, 2)} - {0}) == 1
    assert all(carried[link] for link in itertools.permutations(kind.servers, 2))


@both
def test_no_server_holds_two_shares_of_one_sharing(kind, assignments):
    """Under one sharing, two roles' shares of zero weights would be equal or opposite, or share a seed."""
    sketch, plan = block()
    zeros = {name: torch.zeros_like(weight) for name, weight in sketch.weights.items()}
    held = kind(rotate=True).deal(plan, zeros)
    for server in kind.servers:
        assert len({name.split("/")[0] for name in held[server]}) == assignments
        shares = [x for x in held[server].values() if x.nbytes >= 16]
        assert len({x.numpy().tobytes() for share in shares for x in (share, -share)}) == 2 * len(shares)


@both
def test_each_sample_is_shared_under_masks_of_its_own(kind, assignments, sent):
    sketch, plan = block()
    session = Session(kind(rotate=True))
    session.run(plan, sketch.weights, sketch.samples(1))
    sent.clear()
    session.run(plan, sketch.weights, [torch.zeros_like(x) for x in sketch.samples(assignments)])
    session.close()
    for server in kind.servers:
        given = [message for sender, receiver, message in sent if (sender, receiver) == ("client", server)]
        words = [torch.frombuffer(bytearray(message), dtype=torch.int32) for message in given]
        assert len(given) == assignments
        assert len({x.numpy().tobytes() for share in words for x in (share, -share)}) == 2 * assignments


@pytest.mark.parametrize(("kind", "launch"), [(Trio, "processes"), (Quad, "threads")])
def test_prepared_samples_serve_in_any_grouping(kind, launch):
    sketch, plan = block()
    session, simulator = Session(kind(rotate=True), launch), Simulator(plan, sketch.weights)
    session.prepare(plan, sketch.weights, 20)
    for samples, unprepared in (3, False), (15, False), (9, True):
        inputs = [x >> 2 for x in sketch.samples(samples)]
        result, run = session.run(plan, sketch.weights, inputs)
        assert torch.equal(result.outputs[0], simulator(inputs).outputs[0])
        assert result.outputs[0].any()
        assert (run.offline.bytes > 0) == unprepared
    session.close()


def test_no_lane_deals_until_its_server_has_agreed_on_every_lanes_seeds(monkeypatch):
    events, agree, run = [], TrioProtocol.agree, Party.run

    def slow_agree(protocol, links):
        seeds, name = agree(protocol, links), threading.current_thread().name
        time.sleep(0.05 * name.endswith("lane1"))
        events.append((name, "agreed"))
        return seeds

    def noted_run(*arguments):
        events.append((threading.current_thread().name, "ran"))
        return run(*arguments)

    monkeypatch.setattr(TrioProtocol, "agree", slow_agree)
    monkeypatch.setattr(Party, "run", noted_run)
    sketch, plan = block()
    with closing(Session(Trio(lanes=2))) as session:
        session.run(plan, sketch.weights, sketch.samples(2))
    assert [event for name, event in events if "server0" in name][:3] == ["agreed", "agreed", "ran"]


def test_roles_rotate_by_default_only_where_bandwidth_is_short():
    sketch, plan = block()
    networks = Network(), Network(rtt_ms=40), Network(mbit=100)
    held = [Trio().over(network).deal(plan, sketch.weights)["server0"] for network in networks]
    assert [any("/" in name for name in shares) for shares in held] == [False, False, True]


@pytest.mark.parametrize("victim", ["client", "server0"])
def test_cheating_in_one_lane_stops_the_whole_call(monkeypatch, victim):
    """In the second lane, server2 plays server1. It alters its last message to the victim."""
    sketch = Sketch()
    plan, backend = sketch.plan(sketch.rescale(sketch.input(3, 8), 2, rectify=True)), Quad(rotate=True)
    held, links = backend.deal(plan, {}), connect_over_tls(["client", *backend.servers])
    exchange, last_bytes = Channel.exchange, 32 if victim == "client" else 40

    def alter(self, sends, receives, *, offline=False):
        cheats = (self.name, self._number) == ("server2", 2) and not offline
        if cheats and victim in sends and sends[victim].nbytes == last_bytes:
            sends = {**sends, victim: sends[victim] ^ 1}
        return exchange(self, sends, receives, offline=offline)

    def play(name):
        with closing(links[name]):
            try:
                if name == "client":
                    return backend.client(plan, {}, links[name]).infer(sketch.samples(3), ())
                return backend.server(plan, name, held[name])(links[name]).infer(3, ())
            except (ProtocolAbort, LinkError) as error:
                return error

    monkeypatch.setattr(Channel, "exchange", alter)
    outcomes = dict(zip(links, together(*(partial(play, name) for name in links)), strict=True))
    assert isinstance(outcomes[victim], ProtocolAbort)
    assert isinstance(outcomes["client"], ProtocolAbort | LinkError)
    if victim == "client":
        assert "server2 and server3 sent different outputs" in str(outcomes[victim])


@pytest.mark.parametrize(("mbit", "rotate", "lanes"), [(1e5, None, 1), (1e5, True, 6), (0.01, None, 6)])
def test_a_call_takes_only_the_lanes_that_its_links_repay(mbit, rotate, lanes):
    _, plan = block()
    backend = Trio(rotate=rotate, adder="prefix").over(Network(mbit=mbit)).on(["cpu"])
    one, twelve = (backend.predict(plan, samples).online.messages for samples in (1, 12))
    assert twelve == lanes * one


def test_no_batch_takes_more_lanes_than_there_are():
    lanes = Lanes([Trio.servers], count=4, piece=2, worth=0.01)
    assert [lanes.busy(samples) for samples in (1, 3, 8, 9)] == [1, 2, 4, 4]
