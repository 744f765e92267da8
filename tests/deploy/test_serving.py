import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import secinfer
from secinfer import LinkError, RangeError, SecinferError
from secinfer.backends import BACKENDS
from tests.deploy.models import assert_like_simulation, compiled, inputs, tiny

X = inputs(5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_gives_the_local_results_at_the_local_cost(cluster, saved, backend):
    remote = cluster(backend).connect()
    with secinfer.load(saved(backend)) as local:
        for x in X, X[:1], X:
            assert_like_simulation(remote(x), compiled(backend), x)
            local(x)
            for phase in "offline", "online":
                here, there = (getattr(module.last_run, phase) for module in (local, remote))
                assert (there.bytes, there.rounds) == (here.bytes, here.rounds)
    assert isinstance(remote, secinfer.SecureModule)
    assert remote(X[:0]).shape == (0, 3)
    with pytest.raises(RangeError):
        remote(X * 1e6)
    with pytest.raises(SecinferError, match="needs the weights"):
        remote.simulate(X)


def test_rotating_roles_work_across_hosts_with_and_without_material(cluster, tmp_path):
    secure = secinfer.compile(tiny(), inputs(64), backend=secinfer.Trio(rotate=True))
    secure.save(tmp_path / "model")
    remote, x = cluster(model=tmp_path / "model").connect(), inputs(13)
    remote.prepare(9)
    for part in x[:2], x, x:
        assert torch.equal(remote(part), secure.simulate(part))


def test_a_garbler_is_told_that_it_needs_its_file(cluster):
    with pytest.raises(ValueError, match=r"client\.safetensors"):
        secinfer.connect(cluster("garbled").path)


def test_a_large_batch_runs_in_pieces(cluster, monkeypatch):
    monkeypatch.setattr(secinfer.Trio, "piece", lambda self, plan: 3)
    sizes = []
    assert torch.equal(cluster().connect(progress=sizes.append)(inputs(8)), compiled().simulate(inputs(8)))
    assert sizes == [3, 3, 2]


def test_many_clients_at_once_each_get_their_own_results(cluster):
    servers = cluster(clients=["other"])

    def work(seed):
        with secinfer.connect(servers.path, ("client", "other")[seed % 2]) as remote:
            return [remote(inputs(2, 10 * seed + at)) for at in range(3)]

    with ThreadPoolExecutor(8) as pool:
        for seed, results in enumerate(pool.map(work, range(8))):
            for at, y in enumerate(results):
                assert torch.equal(y, compiled().simulate(inputs(2, 10 * seed + at)))


def test_a_batch_is_spread_over_the_workers_and_comes_back_in_order(cluster):
    sizes = []
    servers = cluster("garbled", workers=2)
    remote = servers.connect(progress=sizes.append)
    assert torch.equal(remote(X), compiled("garbled").simulate(X))
    assert sorted(sizes) == [2, 3]
    remote.prepare(4)
    for x in X[:4].split(1):
        assert torch.equal(remote(x), compiled("garbled").simulate(x))
        assert remote.last_run.offline.bytes == 0
    servers.stop("server0", worker=1)
    with pytest.raises(LinkError, match="server0"):
        remote(X)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_conversation_of_its_own(cluster):
    remote = cluster().connect()
    expected = remote(X)
    before = remote._session._groups[0]._conversation
    if (child := os.fork()) == 0:
        try:
            right = (
                torch.equal(remote(X), expected) and remote._session._groups[0]._conversation is not before
            )
            remote.close()
            os._exit(not right)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert torch.equal(remote(X), expected)
    assert remote._session._groups[0]._conversation is before
