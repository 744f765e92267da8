import ctypes

import pytest
import torch
from torch.profiler import profile

import secinfer
from secinfer import Trio
from secinfer.ops.profiler import _SYMBOLS
from tests.deploy.models import inputs, tiny

X = inputs(2)

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")


def ranges_of_our_ops(profiler):
    found = []
    for event in profiler.events():
        if event.name.startswith("secinfer::"):
            outermost = event
            while outermost.cpu_parent:
                outermost = outermost.cpu_parent
            found.append((outermost.name, event.name))
    return sorted(found)


@pytest.mark.parametrize("backend", ["trio", "garbled", Trio(lanes=2)], ids=str)
def test_the_servers_ops_show_within_their_layers(backend):
    with secinfer.compile(tiny(), inputs(64), backend=backend) as secure:
        secure(X)
        seen = []
        for _ in range(2):
            with profile() as profiler:
                y = secure(X)
            assert torch.equal(secure(X), y)
            seen.append(ranges_of_our_ops(profiler))
        assert not torch.autograd._profiler_enabled()
    assert seen[0] == seen[1]
    layer = next(x["layer"] for x in secure.last_run.layers if "relu" in x["operations"])
    assert {f"{server}: {layer}" for server in secure.backend.servers} <= {name for name, _ in seen[0]}


def test_a_server_lets_go_of_the_profiler(monkeypatch):
    states, infer = [], secinfer.backends.mpc.server.MpcServer.infer

    def noting(*arguments):
        states.append(torch.autograd._profiler_enabled())
        infer(*arguments)

    monkeypatch.setattr(secinfer.backends.mpc.server.MpcServer, "infer", noting)
    with secinfer.compile(tiny(), inputs(64)) as secure:
        with profile():
            secure(X)
        secure(X)
    assert states == [True] * 3 + [False] * 3


def test_a_torch_that_lacks_a_symbol_profiles_only_the_caller(monkeypatch):
    class Lacking(ctypes.PyDLL):
        def __getitem__(self, name):
            if name == missing:
                raise AttributeError(name)
            return super().__getitem__(name)

    monkeypatch.setattr(ctypes, "PyDLL", Lacking)
    with secinfer.compile(tiny(), inputs(64)) as secure:
        y = secure(X)
        for missing in _SYMBOLS:
            with profile() as profiler:
                assert torch.equal(secure(X), y), missing
            assert {name.partition(":")[0] for name, _ in ranges_of_our_ops(profiler)} == {"client"}
