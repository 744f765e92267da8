"""A shaped network, on a clock that moves only while a party sleeps."""

import numpy as np
import pytest
import torch
from torch import nn

import secinfer
from secinfer import Network
from secinfer.net import memory, shaping
from secinfer.net.links import PeerLost
from secinfer.net.shaping import ShapedLinks

MEGABIT = torch.ones(125_000, dtype=torch.uint8)


class Clock:
    now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(shaping, "time", clock := Clock())
    return clock


def connect(names):
    return [ShapedLinks(links, Network(rtt_ms=40, mbit=2)) for links in memory.connect(names).values()]


def test_messages_queue_on_their_link_and_then_travel(clock):
    a, b = connect("ab")
    for _ in range(3):
        a.send("b", MEGABIT)
    for arrival in 100.52, 101.02, 101.52:
        assert torch.equal(b.receive("a", MEGABIT.shape, MEGABIT.dtype), MEGABIT)
        assert clock.now == pytest.approx(arrival)


def test_each_direction_of_each_pair_is_a_link_of_its_own(clock):
    a, b, c = connect("abc")
    a.exchange({"b": MEGABIT, "c": MEGABIT}, {})
    b.exchange({"a": MEGABIT, "c": MEGABIT}, {"a": MEGABIT.nbytes})
    c.exchange({}, dict.fromkeys("ab", MEGABIT.nbytes))
    a.exchange({}, {"b": MEGABIT.nbytes})
    assert clock.now == pytest.approx(100.52)


def test_an_idle_link_saves_up_nothing(clock):
    a, b = connect("ab")
    a.send("b", MEGABIT, offline=True)
    clock.now += 10
    a.send("b", MEGABIT, offline=True)
    for _ in range(2):
        b.exchange({}, {"a": MEGABIT.nbytes})
    assert clock.now == pytest.approx(110.52)
    assert b.meter.offline_wait == pytest.approx(0.52)


def test_closing_ends_a_long_wait(clock):
    a, b = connect("ab")
    a.send("b", MEGABIT.repeat(10))
    clock.sleep = lambda seconds: b._links.close()
    with pytest.raises(PeerLost):
        b.exchange({}, {"a": 10 * MEGABIT.nbytes})


@pytest.mark.parametrize(("backend", "launch"), [("trio", "threads"), ("garbled", "processes")])
def test_results_and_counters_are_those_of_plain_links(backend, launch):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 2)).eval(), torch.randn(3, 5)
    # Either's automatic choices would follow the network.
    backend = secinfer.Trio(adder="prefix") if backend == "trio" else secinfer.Garbled("ring")
    counted = []
    for options in {}, {"network": Network(rtt_ms=np.float32(1), mbit=np.int64(1000)), "launch": launch}:
        with secinfer.compile(model, x, backend=backend, **options) as secure:
            assert torch.equal(secure(x[:1]), secure.simulate(x[:1]))
            counted.append(
                [(cost.bytes, cost.rounds) for cost in (secure.last_run.offline, secure.last_run.online)]
            )
    assert counted[0] == counted[1]


@pytest.mark.parametrize("fields", [{"rtt_ms": -1}, {"rtt_ms": "40"}, {"mbit": 0}, {"mbit": float("nan")}])
def test_an_impossible_network_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Network(**fields)


def test_compile_wants_a_network_object():
    with pytest.raises(TypeError, match="Network"):
        secinfer.compile(nn.ReLU().eval(), network="wan")
