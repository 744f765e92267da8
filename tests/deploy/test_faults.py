"""Parties that stop, are cut off, are slow, or lie. All of them are the test's own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from secinfer import LinkError, ProtocolAbort, ResourceError
from secinfer.backends import BACKENDS
from secinfer.net import watch
from secinfer.runtime.cluster import attendant, notes, seat
from secinfer.runtime.cluster.notes import Infer, Prepare
from tests.deploy.clusters import Relay, eventually
from tests.deploy.models import assert_serves, inputs

X = inputs(2)


@pytest.fixture
def before_infer(monkeypatch):
    """What each named server does as it starts on a request, once."""
    actions, infer = {}, attendant.Attendant._infer

    def acting(self, role, request):
        actions.pop(self._seat.name, lambda: None)()
        infer(self, role, request)

    monkeypatch.setattr(attendant.Attendant, "_infer", acting)
    return actions


@pytest.fixture
def hurry(monkeypatch):
    """Sets the deadlines from now on. Call it once the first call has compiled the circuits."""
    monkeypatch.setattr(watch, "HEARTBEAT_SECONDS", 0.1)
    return lambda: monkeypatch.setattr(watch, "LOST_SECONDS", 1.5)


def test_the_deadlines_add_up_to_ten_seconds():
    assert watch.LOST_SECONDS + watch.HEARTBEAT_SECONDS + watch.CAUSE_SECONDS < 10
    assert seat.CONNECT_SECONDS + 1 + watch.CAUSE_SECONDS < 10


@pytest.mark.parametrize("name", ["server0", "server2"])
def test_a_stopped_server_is_named_and_the_next_call_after_it_returns_succeeds(cluster, name):
    servers = cluster()
    remote = servers.connect()
    servers.stop(name)
    for _ in range(2):
        with pytest.raises(LinkError, match=name):
            remote(X)
    servers.start(name)
    assert_serves(remote)
    servers.stop(name)
    servers.start(name)
    assert_serves(remote)


def test_a_server_that_is_told_to_stop_finishes_the_call(cluster, before_infer):
    servers = cluster()
    remote = servers.connect()
    before_infer["server0"] = lambda: (servers.hosts["server0", 0].stop(), time.sleep(0.3))
    assert_serves(remote)
    servers.stop("server0")


@pytest.mark.parametrize("caller", ["client", "server2"])
def test_a_partition_in_the_middle_of_a_call_is_named(cluster, hurry, before_infer, monkeypatch, caller):
    servers = cluster(start=False)
    relay = servers.enter_context(Relay(servers.address("server1")))
    detour = servers.edit(str(relay.target), str(relay.address), copy="detour.toml")
    for name in servers.servers:
        servers.start(name, path=detour if name == caller else None)
    remote = servers.connect(path=detour if caller == "client" else None)
    assert_serves(remote)
    hurry()
    before_infer["server1"] = relay.passing.clear
    with pytest.raises(LinkError, match=rf"(server1|{caller}) gave no sign of life") as caught:
        remote(X)
    assert "server1" in str(caught.value)
    with monkeypatch.context() as patch:
        patch.setattr(seat, "CONNECT_SECONDS", 1)
        with pytest.raises(LinkError, match=r"server1 at \S+ did not answer"):
            remote(X)
    relay.passing.set()
    assert_serves(remote)


def test_a_long_computation_is_not_taken_for_a_lost_party(cluster, hurry, before_infer):
    remote = cluster().connect()
    assert_serves(remote)
    hurry()
    before_infer["server1"] = lambda: time.sleep(2 * watch.LOST_SECONDS)
    assert_serves(remote)


@pytest.mark.parametrize(
    ("error", "kind", "told"),
    [
        (IndexError, LinkError, "server1 failed"),
        (MemoryError, ResourceError, "server1 ran out of memory"),
        (ProtocolAbort, ProtocolAbort, "server1 found that a party broke the protocol"),
    ],
)
def test_a_failure_ends_one_conversation_and_gives_nothing_away(
    cluster, before_infer, caplog, error, kind, told
):
    servers, secret = cluster(), str(123456789)
    remote, bystander = servers.connect(), servers.connect()
    conversation = bystander._session._groups[0]._conversation

    def fail():
        raise error(secret)

    before_infer["server1"] = fail
    with pytest.raises(kind, match=told) as caught:
        remote(X)
    assert_serves(bystander)
    assert bystander._session._groups[0]._conversation is conversation
    assert_serves(remote)
    assert secret not in str(caught.value)
    telling = [line for line in caplog.messages if secret in line]
    assert all(error is ProtocolAbort and line.startswith("server1") for line in telling)


def test_a_resolver_that_hangs_does_not_hold_up_the_error(cluster, monkeypatch):
    servers, released = cluster("garbled"), threading.Event()
    monkeypatch.setattr(seat, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: released.wait() and [])
    with pytest.raises(LinkError, match=r"server0 at \S+ did not answer"):
        servers.connect(wait=0)
    released.set()


def test_a_request_that_would_not_fit_beside_the_others_is_refused(cluster):
    servers = cluster(clients=["other"])
    remote, busy = servers.connect(), servers.hosts["server1", 0]._seat
    other, size = servers.connect("other"), busy._estimate(len(X))
    with busy.working("client", len(X), stored=False):
        for room, refused in (size, other), (3 * size, remote):
            busy._memory = room
            with pytest.raises(ResourceError, match="server1 needs about"):
                refused(X)
        assert_serves(other)
    assert_serves(remote)


def test_ctrl_c_ends_the_conversation_and_the_next_call_works(cluster, monkeypatch):
    remote = cluster().connect()

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(remote._session._groups[0]._client, "infer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        remote(X)
    assert_serves(remote)


ONE, PIECE = Infer(1, [], True), "0" * 32


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_client_that_asks_and_sends_nothing_is_dropped_and_frees_the_memory(cluster, hurry, backend):
    servers = cluster(backend, limits="first_data_seconds = 0.2")
    conversation = servers.connect()._session._groups[0]._conversation
    conversation.tell(ONE)
    with pytest.raises(LinkError, match=r"client sent no data within 0\.2 s"), conversation.guarded():
        conversation.hear(notes.Done)
    eventually(lambda: not any(host._seat._set_aside for host in servers.hosts.values()))


def test_the_deadline_for_first_data_spares_a_slow_server_and_a_later_pause(
    cluster, hurry, before_infer, monkeypatch
):
    remote = cluster("garbled", limits="first_data_seconds = 1").connect()
    garbler = remote._session._groups[0]._client
    decoders, labels_sent = garbler.decoders, threading.Event()

    def pausing(*args):
        labels_sent.set()
        time.sleep(3)
        return decoders(*args)

    monkeypatch.setattr(garbler, "decoders", pausing)
    before_infer["server0"] = lambda: (labels_sent.wait(60), time.sleep(1.5))
    assert_serves(remote, "garbled")


@pytest.mark.parametrize(
    ("requests", "logged"),
    [
        ([ONE, ONE, ONE, Infer(2, [], True)], "heard another request"),
        ([ONE, Infer(1, [PIECE], True), ONE, ONE], "heard another request"),
        ([Infer(1 << 40, [], True)] * 4, "samples at once"),
        ([Prepare(1 << 40, 1, bytes(16))] * 4, None),
        ([Infer(2, [PIECE, PIECE], True)] * 4, None),
        ([Infer(1, ["../" + PIECE[3:]], True)] * 4, "malformed"),
        ([Infer(0, [], True)] * 4, "malformed"),
        ([notes.Describe()] * 4, "out of turn"),
    ],
    ids=["sizes", "pieces", "huge", "huge prepare", "a piece twice", "a path", "nothing", "out of turn"],
)
def test_a_cheating_client_ends_only_its_own_conversation(cluster, caplog, monkeypatch, requests, logged):
    monkeypatch.setattr(seat.Seat, "prepared_bytes", {"client": 1})
    servers = cluster("quad", clients=["cheat"])
    honest, conversation = servers.connect(), servers.connect("cheat")._session._groups[0]._conversation
    with pytest.raises(ProtocolAbort), conversation.guarded():  # noqa: PT012
        for name, request in zip(servers.servers, requests, strict=True):
            conversation.watch.tell([name], notes.encode(request))
        conversation.hear(notes.Done)
    eventually(lambda: (logged or "the client") in caplog.text)
    assert_serves(honest, "quad")


@pytest.mark.parametrize(
    ("note", "times", "logged"),
    [(bytes(watch.LONGEST_NOTE + 1), 1, "announced"), (b"", 4 * watch.MOST_NOTES, "ahead of their turn")],
    ids=["long", "many"],
)
def test_notes_are_limited_in_size_and_number(cluster, before_infer, caplog, note, times, logged):
    conversation, held = cluster("garbled").connect()._session._groups[0]._conversation, threading.Event()
    before_infer["server0"] = held.wait
    conversation.tell(ONE)
    eventually(lambda: not before_infer)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [conversation.watch.tell(["server0"], note) for _ in range(times)])
    threading.Timer(0.3, held.set).start()
    eventually(lambda: logged in caplog.text)
