"""What the parties really receive, on all-zero and on random secrets."""

import copy
import os
import random
import threading
from collections import defaultdict

import numpy as np
import pytest
import torch

from secinfer import Quad, Trio
from secinfer.backends.base import CLIENT
from secinfer.backends.mpc.script.part import Part
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.ops import aes
from tests.conformance.plans import Sketch
from tests.mpc.views import Cluster, record, small_model

SAMPLES = 2048
both = pytest.mark.parametrize("backend", [Trio(), Quad()], ids=str)


@pytest.fixture
def seeded(monkeypatch):
    """Seeds in place of the operating system's, so that the statistics are the same every time."""
    monkeypatch.setattr(os, "urandom", random.Random(0).randbytes)


def bias(data):
    """How many standard deviations the count of set bits is from one half."""
    bits = np.unpackbits(data.numpy().view(np.uint8))
    return abs(2 * int(bits.sum()) - len(bits)) / len(bits) ** 0.5


@pytest.mark.parametrize(
    "backend", [Trio(adder="ripple"), Trio(adder="prefix"), Quad(), Quad("public")], ids=str
)
@pytest.mark.usefixtures("seeded")
def test_servers_receive_uniform_bytes_of_fixed_lengths(backend):
    zeros, randoms = (record(backend, *small_model(zero, SAMPLES))[0] for zero in (True, False))
    for name in (CLIENT, *backend.servers):
        assert [(peer, len(m)) for peer, m in zeros[name]] == [(peer, len(m)) for peer, m in randoms[name]]
    for view in (zeros, randoms):
        dealt = 4 if backend.weights == "public" else 0
        assert max(len(message) for _, message in view["server0"][dealt:]) <= 128, "only seeds and digests"
        assert max(bias(message) for name in backend.servers for _, message in view[name][dealt:]) < 6


@pytest.mark.parametrize(
    ("backend", "name"),
    [(Trio(), "server1"), (Trio(), "server2"), (Quad(), "server1"), (Quad(), "server2"), (Quad(), "server3")],
    ids=str,
)
@pytest.mark.usefixtures("seeded")
def test_no_message_repeats_within_a_call_or_across_calls(backend, name):
    views, _ = record(backend, *small_model(zero=True, samples=SAMPLES), calls=2)
    long = [m for _, m in views[name] if len(m) > 160]  # several servers send copies of the same digests
    words = np.concatenate([m.numpy()[: len(m) // 8 * 8].view(np.uint64) for m in long])
    assert len(words) > 100_000
    assert len(np.unique(words)) == len(words)


@both
@pytest.mark.usefixtures("seeded")
def test_a_message_stays_uniform_beside_the_one_that_crosses_it(backend):
    views, _ = record(backend, *small_model(zero=True, samples=SAMPLES))
    heard, sent = (
        [m for peer, m in views[name] if peer == other and len(m) > 160]
        for name, other in (("server1", "server2"), ("server2", "server1"))
    )
    assert len(heard) > 10
    for a, b in zip(heard, sent, strict=True):
        assert (
            max(
                bias(a ^ b),
                *(bias(op(a.view(torch.int32), b.view(torch.int32))) for op in (torch.add, torch.sub)),
            )
            < 6
        )


@both
def test_the_client_gets_only_the_outputs_and_one_bit(backend):
    plan, weights, inputs = small_model(zero=False, samples=SAMPLES)
    views, result = record(backend, plan, weights, inputs)
    heard = {peer: message.view(torch.int64).view(SAMPLES, -1) for peer, message in views[CLIENT]}
    known, mask = heard["server1"], heard["server0"]
    assert len(heard) == len(views[CLIENT])
    assert all(torch.equal(message, known) or torch.equal(message, mask) for message in heard.values())
    widths = torch.tensor(
        [plan.steps[at].bits for at in plan.outputs for _ in range(plan.steps[at].size)] + [1]
    )
    assert not (torch.cat([known, mask]) >> widths).any()
    assert 100 < result.out_of_range.sum() < SAMPLES - 100
    assert torch.equal(known[result.out_of_range], mask[result.out_of_range]), (
        "zeroed before they were opened"
    )
    ones = (mask[:, :, None] >> torch.arange(64) & 1).float().mean(0)[torch.arange(64) < widths[:, None]]
    assert (ones - 0.5).abs().max() < 0.08


@both
def test_no_generator_of_torch_numpy_or_python_changes_a_message(backend):
    def messages():
        torch.manual_seed(0)
        np.random.seed(0)
        random.seed(0)
        views, _ = record(backend, *small_model(zero=True, samples=64))
        return {message.numpy().tobytes() for view in views.values() for _, message in view}

    assert not messages() & messages()


def test_each_pair_of_servers_has_a_seed_of_its_own_for_each_call(monkeypatch):
    drawn = []
    monkeypatch.setattr(os, "urandom", lambda size, real=os.urandom: drawn.append(real(size)) or drawn[-1])
    views, _ = record(Trio(), *small_model(zero=True, samples=64), calls=2)
    seeds = [m.numpy().tobytes() for view in views.values() for _, m in view if m.numpy().tobytes() in drawn]
    # One for the weights; then for each call, one for the inputs, one for each pair, and one for all three.
    assert len(drawn) == len(set(drawn)) == 1 + 2 * 5
    assert len(seeds) == len(drawn) + 2, "only the last goes to two servers"


@both
@pytest.mark.parametrize("prepared", [False, True])
def test_no_stream_serves_twice_and_the_range_hash_has_a_fresh_key_that_the_client_lacks(
    monkeypatch, backend, prepared
):
    draws = []

    def watch(owner, name, keys_and_nonce):
        real = getattr(owner, name)

        def spy(*arguments, **options):
            keys, nonce = keys_and_nonce(*arguments)
            draws.extend(
                (threading.current_thread().name, key.numpy().tobytes(), nonce, name)
                for key in keys.view(-1, 176)
            )
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, spy)

    watch(Part, "run", lambda part, arguments, links, keys, nonce: (keys, nonce))
    watch(aes, "digest", lambda words, keys, nonce: (keys, nonce))
    watch(aes, "keystream", lambda keys, nonce, *size: (keys, nonce))
    sketch = Sketch()
    x = sketch.input(9, 20)
    plan = sketch.plan(*(sketch.dense(sketch.rescale(x, 3, kept=8), 2, 4) for _ in range(2)))
    cluster = Cluster(backend, plan, sketch.weights)
    draws.clear()
    for _ in range(2):
        cluster.infer(sketch.samples(3), cluster.prepare(3) if prepared else ())
    assert len({draw[:3] for draw in draws}) == len(draws) > 50

    holders, hashing = defaultdict(set), set()
    for party, key, _, name in draws:
        holders[key].add(party)
        hashing |= {key} if name == "digest" else set()
    assert len(hashing) == 2 * (3 if prepared else 1)
    wanted = set(backend.servers) if backend.protocol.verified else {"server1", "server2"}
    assert all(holders[key] == wanted for key in hashing)


def test_a_generator_refuses_to_be_copied():
    with pytest.raises(TypeError, match="repeat its masks"):
        copy.deepcopy(Generator(fresh_seed()))
