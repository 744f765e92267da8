"""Who may connect, and what crosses the wire. Every socket here is the test's own, on loopback."""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from secinfer.errors import LinkError
from secinfer.net.door import MOST_STRANGERS
from secinfer.net.handshake import Peer, connect, listen
from secinfer.net.identity import Identity
from tests.net.parties import connect_over_tls

A, B, C = Identity("a"), Identity("b"), Identity("c")


@pytest.fixture
def address():
    """Where `a` waits for `b`. Whatever the test did there, `b` must then get through."""
    with listen() as listener, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(connect, A, {"b": Peer(B.certificate)}, listener)
        yield listener.getsockname()
        b = connect(B, {"a": Peer(A.certificate, listener.getsockname()[1])})
        a = waiting.result()
        b.send("a", torch.tensor(7))
        assert a.receive("b", (), torch.int64) == 7
        a.close()
        b.close()


@pytest.fixture
def kept_open():
    with ExitStack() as stack:
        yield stack.enter_context


def test_listens_on_loopback_only(address):
    assert address[0] == "127.0.0.1"


def test_stray_callers_neither_break_nor_stall_the_start(kept_open, address):
    socket.create_connection(address).close()
    kept_open(socket.create_connection(address)).sendall(b"GET / HTTP/1.1\r\n\r\n")
    kept_open(socket.create_connection(address)).sendall(b"\x16\x03\x01\x10")  # a handshake that stops short
    silent = [kept_open(socket.create_connection(address, 10)) for _ in range(MOST_STRANGERS + 1)]
    assert silent[0].recv(1) == b""


@pytest.mark.parametrize(
    "caller", [Identity("b"), C, A], ids=["same name", "other name", "the listener's own"]
)
def test_a_caller_with_another_certificate_is_turned_away(address, caller):
    with pytest.raises(LinkError, match="link to a could not be set up"):
        connect(caller, {"a": Peer(A.certificate, address[1])})


@pytest.mark.parametrize("expected", [Identity("a"), C], ids=["same name", "other name"])
def test_a_listener_with_another_certificate_is_refused(address, expected):
    with pytest.raises(LinkError, match="certificate verify failed"):
        connect(B, {"a": Peer(expected.certificate, address[1])})


def test_a_caller_without_a_certificate_is_turned_away(address):
    context = ssl.create_default_context(cadata=A.certificate)
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_DEFAULT
    with context.wrap_socket(socket.create_connection(address, 10)) as caller:
        assert caller.version() == "TLSv1.3"
        with pytest.raises(ssl.SSLError, match="certificate required"):
            caller.recv(1)


def test_older_tls_is_refused(address):
    context = B.context([A.certificate], server_side=False)
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    with socket.create_connection(address, 10) as caller, pytest.raises(ssl.SSLError):
        context.wrap_socket(caller)


def test_one_peer_cannot_answer_for_another(address):
    with pytest.raises(LinkError, match="link to c could not be set up"):
        connect(B, {"c": Peer(C.certificate, address[1]), "a": Peer(A.certificate)})


def test_a_peer_that_never_calls_is_named():
    with listen() as listener, pytest.raises(LinkError, match="b did not connect"):
        connect(A, {"b": Peer(B.certificate)}, listener, seconds=0.05)


def test_a_peer_that_falls_silent_is_named():
    a, b = connect_over_tls("ab", silence=0.05).values()
    with pytest.raises(LinkError, match="b fell silent"):
        a.exchange({}, {"b": 1})
    a.close()
    b.close()


@pytest.mark.parametrize("flip", [0, 1], ids=["as it was", "altered"])
def test_a_small_message_is_one_encrypted_record_that_cannot_be_altered(monkeypatch, flip):
    a, b = connect_over_tls("ab").values()
    secret, sent, send = b"a secret " * 100, [], socket.socket.send

    def on_the_wire(connection, data):
        sent.append(bytes(data))
        return send(connection, sent[-1][:-1] + bytes([data[-1] ^ flip]))

    monkeypatch.setattr(socket.socket, "send", on_the_wire)
    a.send("b", torch.tensor(list(secret), dtype=torch.uint8))
    (record,) = sent
    assert int.from_bytes(record[3:5]) == len(record) - 5
    assert b"secret" not in record
    if flip:
        with pytest.raises(LinkError, match="link to a broke"):
            b.exchange({}, {"a": len(secret)})
    else:
        assert bytes(b.exchange({}, {"a": len(secret)})["a"].tolist()) == secret
    a.close()
    b.close()


def test_a_key_touches_disk_only_encrypted_and_nameless(monkeypatch):
    seen = []

    def load(_context, _chain, key, _password):
        with Path(key).open("rb") as file:
            seen.append((file.readline(), os.fstat(file.fileno())))

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", load)
    A.context([], server_side=True)
    ((first_line, status),) = seen
    assert b"ENCRYPTED PRIVATE KEY" in first_line
    assert status.st_nlink == 0
    assert status.st_mode & 0o077 == 0
