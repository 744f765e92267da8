import re

import pytest

from secinfer import FormatError, connect
from secinfer.net.door import Address
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.keygen import make_cluster


@pytest.fixture
def path(tmp_path):
    return make_cluster(tmp_path, "trio", {f"server{at}": Address("127.0.0.1", 7000 + at) for at in range(3)})


def edited(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(path):
    plain = Cluster(path)
    for file in path, path.with_name("server1.crt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    windows = Cluster(path)
    assert (windows.addresses, windows.certificates) == (plain.addresses, plain.certificates)


def test_hosts_share_the_workers_on_ports_that_count_up(path):
    edited(path, "workers = 1", "workers = 4")
    edited(path, '"127.0.0.1:7000"', '["a.example:7000", "[::1]:8000"]')
    edited(path, "127.0.0.1:7001", "b.example:7000")
    addresses = list(map(str, Cluster(path).addresses["server0"]))
    assert addresses == ["a.example:7000", "a.example:7001", "[::1]:8000", "[::1]:8001"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("address", "adress", "servers.server0 is wrong. The table contains unknown key `adress`"),
        ('address = "127.0.0.1:7001"', "", "servers.server1 is wrong. The table lacks the key `address`"),
        ('"127.0.0.1:7000"', "7000", "servers.server0.address is wrong"),
        (":7000", "", "servers.server0.address must be like"),
        (":7000", ":70000", "servers.server0.address must be like"),
        ("127.0.0.1:7000", "https://a.example:7000", "servers.server0.address must be like"),
        ('"127.0.0.1:7000"', '["a:1", "b:1"]', "servers.server0.address has 2 hosts"),
        (":7001", ":7000", "servers.server1.address is also server0's"),
        ("workers = 1", "workers = 2", "servers.server1.address is also server0's"),
        ("workers = 1", "workers = 0", "workers is wrong"),
        ("workers = 1", 'workers = "2"', "workers is wrong"),
        ("workers = 1", "tls = false", "unknown key `tls`"),
        ("workers = 1", "limits.conversations = -1", "limits.conversations is wrong"),
        ("workers = 1", "workers = ", "line 2"),
        ('"trio"', '"Trio"', "backend must be 'trio' or"),
        ("client.crt", "server2.crt", "clients.client.certificate is also server2's"),
        ("client.crt", "absent.crt", "clients.client.certificate cannot be read"),
        ("client.crt", "client.key", "is not a certificate in PEM"),
        ('"client.crt"', '"client.crt"\nkey = "server0.key"', "not the key of that certificate"),
        ('"client.crt"', '"client.crt"\nkey = "absent.key"', "clients.client.key"),
        ("clients.client", 'clients."../up"', "clients.../up is not a name"),
        ("clients.client", "clients.server1", "clients.server1 is also a server"),
        ("clients.client", "clients.alice", "clients.client is missing. The clients are alice"),
    ],
)
def test_a_mistake_is_named_by_its_key(path, old, new, complaint):
    with pytest.raises(FormatError, match=re.escape(complaint)):
        connect(edited(path, old, new))


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620])
def test_a_key_that_is_not_private_is_refused(path, mode):
    path.with_name("server1.key").chmod(mode)
    with pytest.raises(FormatError, match=r"servers.server1.key .* chmod 600 \S+server1.key"):
        Cluster(path).identity("server1", server=True)
    path.with_name("server1.key").chmod(0o400)
    assert Cluster(path).identity("server1", server=True).name == "server1"


def test_the_file_must_be_for_the_models_backend_and_servers(path, saved):
    with pytest.raises(FormatError, match="backend is 'trio', but the model is for 'garbled'"):
        connect(path, model=saved("garbled"))
    with pytest.raises(FormatError, match="servers must be server0, server1, server2"):
        connect(edited(path, "servers.server2", "servers.server9"), model=saved())


def test_torchrun_must_start_as_many_workers_as_the_file_says(path, monkeypatch):
    edited(edited(edited(path, "workers = 1", "workers = 2"), ":7001", ":7100"), ":7002", ":7200")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(FormatError, match="workers is 2, but torchrun started 3"):
        connect(path)
