"""The command, called in this process except where it needs signals or torchrun."""

import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import secinfer
from secinfer.backends import BACKENDS
from secinfer.runtime.cluster.config import Cluster
from tests.api.helpers import mlp, noise
from tests.deploy.clusters import eventually
from tests.deploy.command import ROOT, run
from tests.deploy.models import FEATURES, compiled, inputs, tiny

X = inputs(5)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("secinfer.cli.parties.keep_freed_memory", lambda: None)
    monkeypatch.setattr("secinfer.cli.parties.start_log", lambda **_: None)
    np.save("x.npy", X.numpy())
    with mock.patch.dict(os.environ):
        yield


def test_from_an_exported_model_to_its_results(cluster):
    program = torch.export.export(tiny(), (X,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, "tiny.pt2")
    np.save("calibration.npy", inputs(64, seed=0).double().numpy())
    said = run(
        "compile", "tiny.pt2", "--calibration", "calibration.npy", "--backend", "garbled", "--out", "m"
    )
    assert f"[batch, {FEATURES}]" in said
    assert said == run("info", "m")
    servers = cluster(model=Path("m"))
    assert "Prepared 5 sample(s)" in run("prepare", servers.path, "--samples", 5, "--model", "m")
    assert len(servers.unused("server0")) == 5
    assert "offline: 0.0 ms, 0 B" in run("infer", servers.path, "x.npy", "--out", "y.npy", "--model", "m")
    assert np.array_equal(np.load("y.npy"), secinfer.load("m").simulate(X))
    assert np.allclose(np.load("y.npy"), tiny()(X).detach(), atol=0.05)
    assert Path("y.npy").stat().st_mode & 0o077 == 0


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 3)

    def forward(self, left, right):
        y = self.linear(left) - right
        return {"y": y, "rectified": y.relu()}


def test_archives_are_matched_by_name_and_a_fixed_batch_is_repeated(cluster):
    model, right = Pair().eval(), X[:4, :3]
    torch.export.save(torch.export.export(model, (X[:2].clone(), right[:2].clone())), "pair.pt2")
    np.savez("pair.npz", labels=np.zeros(4), right=right.numpy(), left=X[:4].numpy())
    run("compile", "pair.pt2", "--calibration", "pair.npz", "--out", "m", "--option", "adder=ripple")
    assert "adder='ripple'" in run("info", "m")
    path = cluster(model=Path("m")).path
    assert "must end in .npz" in run("infer", path, "pair.npz", "--out", "y.npy", status=1)
    run("infer", path, "pair.npz", "--out", "y.npz")
    with np.load("y.npz") as results:
        for name, expected in model(X[:4], right).items():
            assert np.allclose(results[name], expected.detach(), atol=0.1)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda file: np.save(file, np.array([{}])), "not a whole .npy or .npz"),
        (lambda file: file.write(Path("x.npy").read_bytes()[:-3]), "not a whole .npy or .npz"),
        (lambda file: None, "not a whole .npy or .npz"),
        (lambda file: np.save(file, np.array(["a"])), "not an array of real numbers"),
        (lambda file: np.savez(file, X, X), "holds 2 array(s)"),
        (lambda file: np.save(file, X[:, :4]), f"[batch, {FEATURES}]"),
        (lambda file: np.save(file, X * np.nan), "RangeError: There is NaN"),
    ],
    ids=["pickle", "truncated", "empty", "text", "two arrays", "shape", "nan"],
)
def test_bad_data_is_explained_and_leaves_earlier_results(cluster, write, complaint):
    with Path("bad.npy").open("wb") as file:
        write(file)
    Path("y.npy").write_text("earlier")
    assert complaint in run("infer", cluster().path, "bad.npy", "--out", "y.npy", status=1)
    assert Path("y.npy").read_text() == "earlier"
    assert not list(Path().glob(".*"))


def test_an_overflow_does_not_change_what_the_servers_see(cluster, caplog):
    caplog.set_level(logging.DEBUG, "secinfer")
    model, x = mlp(inputs=400), noise(8, 400)
    secure = secinfer.compile(torch.export.export(model, (x[:2].clone(),)), list(x.split(2)))
    secure.save("m")
    x[2] = 3 * x.abs().max() * model[0].weight[0].detach().sign()
    np.save("x.npy", x.numpy())
    assert "in samples 2, 3." in run(
        "infer", cluster(model=Path("m")).path, "x.npy", "--out", "y.npy", status=1
    )
    eventually(lambda: sum(line.startswith("server0") and ": ran" in line for line in caplog.messages) == 4)
    assert not np.load("y.npy")[2:4].any()
    assert np.array_equal(np.load("y.npy")[6:], secure.simulate(x[6:]))


def test_a_file_that_is_no_exported_model_is_refused():
    said = run("compile", "x.npy", "--calibration", "x.npy", "--out", "m", status=1)
    assert said.startswith("FormatError: x.npy cannot be loaded")


@pytest.mark.parametrize("backend", BACKENDS)
def test_init_names_the_servers_and_counts_the_ports_up(backend):
    run("init", "trial", "--backend", backend, "--port", 9000, "--workers", 2)
    trial = Cluster(Path("trial/cluster.toml"))
    assert list(trial.servers) == [f"server{at}" for at in range(len(BACKENDS[backend]().servers))]
    addresses = [address for workers in trial.addresses.values() for address in workers]
    assert addresses == [("127.0.0.1", 9000 + at) for at in range(2 * len(trial.servers))]
    assert trial.identity("client", server=False).name == "client"


def test_a_key_is_private_and_is_never_replaced():
    run("keygen", "alice")
    key = Path("alice.key").read_bytes()
    assert Path("alice.key").stat().st_mode & 0o077 == 0
    assert b"PRIVATE" not in Path("alice.crt").read_bytes()
    assert "exists already" in run("keygen", "alice", status=1)
    assert Path("alice.key").read_bytes() == key
    assert "letters, digits" in run("keygen", "../alice", status=1)
    run("keygen", "server1")
    assert "exists already" in run("init", ".", status=1)
    assert not Path("server0.key").exists()


def test_info_gives_the_versions():
    said = run("info")
    assert all(word in said for word in (secinfer.__version__, torch.__version__, "instruction set", "GPU"))


def spawn(*words, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return subprocess.Popen([sys.executable, "-m", *map(str, words)], env=environment, text=True, **options)


def test_a_server_listens_where_it_is_told_and_stops_cleanly_on_sigterm(cluster):
    servers = cluster(start=False)
    servers.start("server0")
    servers.start("server2")
    servers.release("server1")
    words = ("secinfer", "serve", servers.path, "--as", "server1", "--model", servers.folder / "for/server1")
    with spawn(*words, "--verbose", stderr=subprocess.PIPE) as server:
        try:
            remote = servers.connect(wait=120)
            assert torch.equal(remote(X), compiled().simulate(X))
            sockets = psutil.Process(server.pid).net_connections()
            listening = [x.laddr for x in sockets if x.status == psutil.CONN_LISTEN]
            assert listening == Cluster(servers.path).addresses["server1"]
        finally:
            server.send_signal(signal.SIGTERM)
        log = server.communicate()[1]
    assert server.returncode == 0
    assert "ran 5 sample(s), 0 prepared" in log
    assert log.endswith("server1 has stopped\n")
    assert "WARNING" not in log
    with pytest.raises(secinfer.LinkError, match="server1"):
        remote(X)


def test_two_workers_under_torchrun_give_a_batch_in_order(cluster):
    servers = cluster(workers=2)
    with socket.create_server(("127.0.0.1", 0)) as free:
        torchrun = ("torch.distributed.run", "--master-port", free.getsockname()[1], "--nproc-per-node", 2)
    words = ("-m", "secinfer", "infer", servers.path, "x.npy", "--out", "y.npy")
    with spawn(*torchrun, *words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        said = job.communicate()[0]
    assert job.returncode == 0, said
    assert np.array_equal(np.load("y.npy"), compiled().simulate(X))
    assert said.count("Wrote y.npy") == 1
