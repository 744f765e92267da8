"""Who is let in. Every caller here is the test's own, and calls the test's own servers."""

import logging
import shutil
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
import torch

import secinfer
from secinfer import LinkError, ProtocolAbort
from secinfer.net import door
from secinfer.net.watch import frame
from secinfer.runtime.cluster import host, notes, refusals, seat
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.keygen import make_key
from secinfer.runtime.saved.folder import SavedModel
from tests.deploy.clusters import eventually
from tests.deploy.models import assert_serves, inputs

X = inputs(2)


def test_an_unknown_client_is_refused_and_both_ends_say_why(cluster, caplog):
    servers = cluster()
    make_key(servers.folder / "own", "client")
    with pytest.raises(LinkError, match=r"server\d at .* refused the certificate of client"):
        servers.connect(path=servers.edit("client.crt", "own/client.crt", copy="own.toml"))
    eventually(lambda: "certificate verify failed" in caplog.text)
    assert_serves(servers.connect())


def test_a_server_with_another_certificate_is_refused(cluster):
    servers = cluster()
    make_key(servers.folder / "own", "server1")
    with pytest.raises(LinkError, match=r"server1 at .* did not present a valid certificate"):
        servers.connect(path=servers.edit("server1.crt", "own/server1.crt", copy="own.toml"))


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("version", 999, f"it speaks protocol version 999, and server. version {notes.VERSION}"),
        (
            "caller",
            "server2",
            "in the role of server2, but has reached server. with the certificate of client",
        ),
        ("callee", "server9", "it calls server9"),
        ("client", "other", "it speaks for another client"),
        ("worker", 1, "it is worker 1 of 1"),
        ("purpose", "data", "its conversation has ended"),
        ("conversation", b"", "malformed"),
    ],
)
def test_the_handshake_gives_its_reason(cluster, monkeypatch, field, value, complaint):
    def altered(*fields):
        return notes.Hello(**dict(zip(notes.Hello.__struct_fields__, fields, strict=True)) | {field: value})

    servers = cluster(clients=["other"])
    monkeypatch.setattr(seat, "Hello", altered)
    with pytest.raises(LinkError, match=f"refused client: .*{complaint}"):
        servers.connect()


def test_another_plan_or_another_save_is_refused(cluster, saved, tmp_path):
    servers = cluster()
    secinfer.compile(torch.nn.Linear(6, 3), X).save(tmp_path / "other")
    with pytest.raises(LinkError, match="another plan"):
        servers.connect(model=tmp_path / "other")
    with pytest.raises(LinkError, match="another save"):
        servers.connect(model=saved(copy=1))
    assert_serves(servers.connect(model=saved()))


def test_servers_from_different_saves_refuse_each_other(cluster, saved, monkeypatch):
    servers = cluster(start=False)
    servers.give("server2", saved(copy=1))
    with pytest.raises(LinkError, match="do not all serve the same plan from the same save"):
        servers.start_all().connect()

    # Not even a client that tells each server what it wants to hear can bring them together.
    def flattering(version, caller, callee, worker, workers, plan, save, *rest):
        if (caller, callee) == ("client", "server2"):
            save = SavedModel(saved(copy=1)).public.digest
        return notes.Hello(version, caller, callee, worker, workers, plan, save, *rest)

    monkeypatch.setattr(seat, "Hello", flattering)
    servers.hosts["server2", 0]._welcome = servers.hosts["server0", 0]._welcome
    with pytest.raises(LinkError, match=r"refused server2: .*another save"):
        servers.connect(model=saved())


def test_one_server_cannot_give_the_client_another_model(cluster, saved):
    servers, other = cluster(), SavedModel(saved(copy=1)).public
    servers.hosts["server0", 0]._seat.model.manifest_bytes = other.manifest_bytes
    with pytest.raises(ProtocolAbort, match="server0 sent another model"):
        servers.connect()


def test_a_server_does_not_start_with_another_saves_file(cluster, saved):
    servers = cluster(start=False)
    shutil.copy(saved(copy=1) / "server1.safetensors", servers.folder / "for" / "server1")
    with pytest.raises(secinfer.FormatError, match="another save"):
        servers.start("server1")


def test_garbage_and_stalled_callers_are_dropped_while_a_client_goes_on(cluster, monkeypatch, caplog):
    servers = cluster()
    remote, parties = servers.connect(), Cluster(servers.path)
    address = parties.addresses["server1"][0]
    context = parties.identity("client", server=False).context(
        [parties.certificates["server1"]], server_side=False
    )

    def assert_dropped(*callers):
        """One that stays connected raises TimeoutError."""
        for caller in callers:
            with suppress(ConnectionResetError, ssl.SSLError):
                while caller.recv(4096):
                    pass

    with ExitStack() as stack:

        def call(words, *, tls=False):
            caller = stack.enter_context(socket.create_connection(address, 60))
            caller = stack.enter_context(context.wrap_socket(caller)) if tls else caller
            caller.sendall(words)
            return caller

        rude = [
            call(b"GET / HTTP/1.1\r\n\r\n"),
            call(b"\0\xff\xff\xff\xff", tls=True),
            call(frame(b"?"), tls=True),
        ]
        assert_dropped(*rude)
        eventually(lambda: "announced 4294967295 bytes" in caplog.text)

        monkeypatch.setattr(door, "MOST_STRANGERS", 8)
        stalled = [call(b"") for _ in range(7)] + [call(b"\x16\x03\x01\x10"), call(b"\0", tls=True)]
        assert_dropped(stalled[0])
        eventually(lambda: "8 callers were waiting" in caplog.text)
        assert_serves(remote)
        assert_serves(servers.connect())

        monkeypatch.setattr(host, "CONNECT_SECONDS", 0.05)
        assert_dropped(*stalled)
        eventually(lambda: "handshake took over" in caplog.text)
    assert_serves(remote)


def test_a_flood_of_refusals_takes_few_lines_of_the_log(cluster, monkeypatch, caplog):
    monkeypatch.setattr(refusals, "MOST_LINES", 3)
    monkeypatch.setattr(refusals, "PERIOD_SECONDS", 1e6)
    servers = cluster("garbled")

    def be_refused():
        with socket.create_connection(servers.address("server0"), 60) as caller:
            caller.shutdown(socket.SHUT_WR)
            assert not caller.recv(1)

    for _ in range(10):
        be_refused()
    monkeypatch.setattr(refusals, "PERIOD_SECONDS", 0)
    eventually(lambda: "turned away 7 more" in caplog.text)
    assert caplog.text.count("turned away a caller") == 3
    be_refused()
    eventually(lambda: caplog.text.count("turned away a caller") == 4)


def test_conversations_are_limited_for_each_client_and_in_all(cluster, saved):
    servers = cluster(clients=["other"], limits="conversations = 3\nconversations_per_client = 2")
    first, _ = (servers.connect(model=saved()) for _ in range(2))
    with pytest.raises(LinkError, match="its limit of 2 conversations"):
        servers.connect(model=saved())
    other = servers.connect("other", model=saved())
    with pytest.raises(LinkError, match="limit of 3 conversations has been reached"):
        servers.connect("other", model=saved())
    assert_serves(other)
    first.close()
    eventually(lambda: all(len(each._attendants) == 2 for each in servers.hosts.values()))
    assert_serves(servers.connect(model=saved()))


def test_an_idle_conversation_is_dropped_and_the_next_call_makes_another(cluster, caplog):
    caplog.set_level(logging.INFO, "secinfer")
    servers = cluster()
    remote = servers.connect()
    assert_serves(remote)
    for each in servers.hosts.values():
        for attendant in each._attendants.values():
            attendant.watch._silence = 0.05
    remote._session._groups[0]._rest()
    eventually(lambda: remote._session._groups[0]._conversation.watch.failure)
    assert_serves(remote)
    assert "nothing but heartbeats" in caplog.text
