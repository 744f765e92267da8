"""Prepared material on disk: no piece serves twice, and the parties agree on what is left."""

import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from secinfer import LinkError, ResourceError
from secinfer.backends import BACKENDS
from secinfer.backends.base import Backend
from secinfer.runtime import files
from secinfer.runtime.cluster import attendant, notes
from secinfer.runtime.cluster.seat import name_pieces
from secinfer.runtime.cluster.store import Store
from tests.deploy.clusters import eventually
from tests.deploy.models import assert_like_simulation, compiled, inputs

X = inputs(2)
PREPARING = [name for name, kind in BACKENDS.items() if kind.material is not Backend.material]


def offline_bytes(remote, x=X, backend="garbled"):
    assert_like_simulation(remote(x), compiled(backend), x)
    return remote.last_run.offline.bytes


def filled(folder, count):
    store, pieces = Store(folder, "me"), [f"{at:032x}" for at in range(count)]
    store.require_space(0)
    with store.making(pieces):
        shared = [torch.full((4, 2), at) for at in range(count)]
        store.put(pieces, [{"z": x, "a": x, "t": x.T, "none": x[:0], "one": x[0, 0] > 0} for x in shared])
    return store, pieces


def take(store, most=1):
    with store.using(store.unused(), most) as found:
        return found


def test_a_piece_comes_back_as_it_was_and_only_once(tmp_path):
    store, (_, piece) = filled(tmp_path / "store", 2)
    with store.using([piece], 1) as found:
        assert list(found[piece]) == ["z", "a", "t", "none", "one"]
        assert torch.equal(found[piece]["t"], torch.ones(2, 4))
        assert found[piece]["z"].data_ptr() % 64 == 0
    with store.using([piece], 1) as found:
        assert not found
    assert not list(store.folder.glob(f"{piece}*"))


def test_a_piece_is_gone_from_the_disk_before_it_is_used_even_if_its_stamp_returns(tmp_path, monkeypatch):
    (store, (piece,)), flushed = filled(tmp_path, 1), []
    stamp = (tmp_path / f"{piece}.unused").readlink()
    monkeypatch.setattr(files, "flush", lambda path: flushed.append((path.stem, path.stat().st_size)))
    with store.using([piece], 1) as found:
        assert (list(found), flushed, store.count()) == ([piece], [(piece, 0)], 0)
        (tmp_path / f"{piece}.unused").symlink_to(
            stamp
        )  # as a crash here, and then a restore, would leave it
        assert not take(store)


def test_users_of_one_folder_never_get_the_same_piece(tmp_path):
    _, pieces = filled(tmp_path, 40)
    with ThreadPoolExecutor(8) as pool:
        taken = [
            piece
            for found in pool.map(lambda _: take(Store(tmp_path, "me"), 3), range(20))
            for piece in found
        ]
    assert sorted(taken) == pieces


def test_a_maker_leaves_alone_a_piece_that_another_has_begun_to_use(tmp_path):
    maker, piece = Store(tmp_path, "me"), "a" * 32
    with maker.making([piece]):
        maker.put([piece], [{}])
        (tmp_path / f"{piece}.unused").unlink()
    assert maker.known() == [piece]


def test_a_copy_or_a_restored_backup_holds_nothing(tmp_path):
    store, _ = filled(tmp_path / "store", 2)
    time.sleep(0.02)  # past a tick of the file system's clock
    shutil.copytree(store.folder, tmp_path / "backup", symlinks=True)
    assert len(take(store, 2)) == 2
    shutil.copytree(tmp_path / "backup", store.folder, symlinks=True, dirs_exist_ok=True)
    assert not take(store, 2)
    (backup := Store(tmp_path / "backup", "me")).sweep()
    assert not list(backup.folder.iterdir())


def test_a_piece_that_rots_on_the_disk_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("secinfer.runtime.cluster.store._birthmark", lambda path: "unchanged")
    store, (first, second, third) = filled(tmp_path, 3)
    content = (tmp_path / f"{first}.safetensors").read_bytes()
    (tmp_path / f"{first}.safetensors").write_bytes(content[:-9] + b"\1" + content[-8:])
    (tmp_path / f"{second}.safetensors").write_bytes(content[:-1])
    (tmp_path / f"{third}.safetensors").write_bytes(content)
    assert not take(store, 3)


def test_sweeping_removes_what_a_crash_left_but_not_work_in_progress(tmp_path):
    store, pieces = filled(tmp_path, 1)
    (tmp_path / f"{'f' * 32}.safetensors").write_bytes(b"half")
    with store.making(["e" * 32]):
        store.sweep()
        assert "e" * 32 in store.known()
    store.sweep()
    assert store.known() == pieces


def test_no_party_alone_decides_a_pieces_name():
    def names(client, first, second):
        votes = [notes.Vote(b"", bytes([nonce]) * 16) for nonce in (first, second)]
        return name_pieces(notes.Prepare(2, 2, bytes([client]) * 16), votes)

    assert len({*names(0, 0, 0), *names(1, 0, 0), *names(0, 1, 0), *names(0, 0, 1)}) == 8


@pytest.mark.parametrize("backend", PREPARING)
def test_material_outlasts_every_party_and_serves_once(cluster, backend):
    servers = cluster(backend)
    with servers.connect() as remote:
        assert remote.prepare(3).stored_bytes > 0
    for path in (servers.folder / "material").rglob("*"):
        assert path.is_symlink() or path.stat().st_mode & 0o077 == 0
    servers.stop_all()
    for name in servers.servers:
        servers.start(name)
    remote = servers.connect()
    assert offline_bytes(remote, X, backend) == 0
    assert all(servers.unused(name) == servers.unused("client") != set() for name in servers.servers)
    assert offline_bytes(remote, X, backend) > 0
    assert not [path for path in (servers.folder / "material").rglob("*") if not path.is_dir()]


def test_a_piece_is_refused_a_second_time_and_to_another_client(cluster):
    servers = cluster("garbled", clients=["other"])
    remote = servers.connect()
    remote.prepare(2)
    before = servers.unused("client")
    remote(X[:1])
    (left,) = servers.unused("client")
    for name, piece in ("client", *before - {left}), ("other", left):
        conversation = servers.connect(name)._session._groups[0]._conversation
        conversation.tell(notes.Infer(1, [piece], True))
        with pytest.raises(LinkError, match="lacks the material"), conversation.guarded():
            conversation.hear(notes.Done)
    assert servers.unused("server0") == {left}


@pytest.mark.parametrize("loser", ["client", "server0"])
def test_the_parties_agree_again_after_one_has_lost_pieces(cluster, loser):
    servers = cluster("garbled")
    servers.connect().prepare(4)
    kept = set(sorted(servers.unused("client"))[2:])
    for path in (servers.folder / "material" / loser).rglob("*.unused"):
        if path.stem not in kept:
            path.unlink()
    remote = servers.connect()
    assert servers.unused("client") == servers.unused("server0") == kept
    assert offline_bytes(remote) == 0


def test_a_call_succeeds_when_a_server_loses_its_material_meanwhile(cluster):
    servers = cluster("garbled")
    remote = servers.connect()
    remote.prepare(4)
    shutil.rmtree(servers.folder / "material" / "server0")
    assert offline_bytes(remote) > 0
    assert not servers.unused("client")


def test_material_is_gone_even_if_its_call_fails(cluster, monkeypatch):
    servers = cluster("garbled")
    remote = servers.connect()
    remote.prepare(3)
    with monkeypatch.context() as patch:
        patch.setattr(attendant.Attendant, "_agree", lambda *_: 1 / 0)
        with pytest.raises(LinkError):
            remote(X)
    assert (len(servers.unused("client")), len(servers.unused("server0"))) == (1, 3)
    assert offline_bytes(remote, X[:1]) == 0
    assert not servers.unused("server0")


@pytest.mark.parametrize("party", ["client", "server0"])
def test_a_full_disk_is_named_and_loses_nothing(cluster, monkeypatch, party):
    servers, write = cluster("garbled"), files.write_tensors
    remote = servers.connect()
    remote.prepare(2)

    def full(path, *content):
        if path.is_relative_to(servers.folder / "material" / party):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *content)

    monkeypatch.setattr(files, "write_tensors", full)
    with pytest.raises(ResourceError, match=f"{party} cannot keep prepared material .* No space left"):
        remote.prepare(2)
    assert offline_bytes(remote) == 0
    assert offline_bytes(remote) > 0
    assert not list((servers.folder / "material").rglob("*.safetensors"))


def test_more_than_the_limits_is_refused_before_it_starts(cluster):
    servers = cluster("garbled", limits="material_gb_per_client = 0.001")
    remote = servers.connect()
    with pytest.raises(ResourceError, match=r"server0 keeps at most .* 1\.0 MB"):
        remote.prepare(5000)
    with pytest.raises(ResourceError, match="at most 16384 samples"):
        remote.prepare(10**12)
    assert not servers.unused("server0")


def test_the_stock_is_refilled_in_the_background_also_after_an_outage(cluster):
    servers = cluster("garbled")
    remote = servers.connect(stock=2)
    for outage in False, True:
        eventually(lambda: len(servers.unused("client") & servers.unused("server0")) == 2)
        if outage:
            servers.stop("server0")
            servers.start("server0")
        used = servers.unused("client")
        assert offline_bytes(remote) == 0
        assert not used & servers.unused("client")
    eventually(lambda: len(servers.unused("client")) == 2)
