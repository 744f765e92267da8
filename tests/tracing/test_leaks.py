"""With the cycle collector off: a notebook cannot wait for it."""

import copy
import gc
import io
import pickle
import signal
import sys
import threading
import weakref
from functools import partial

import pytest
import torch
from torch import nn

import secinfer
from secinfer import RangeError, garbling
from secinfer.backends import BACKENDS
from tests.deploy.clusters import eventually
from tests.deploy.conftest import cluster, saved  # noqa: F401
from tests.deploy.models import compiled, inputs, tiny
from tests.runtime.conftest import leftovers  # noqa: F401

X = inputs(2)

pytestmark = pytest.mark.usefixtures("_no_collector", "leftovers")


@pytest.fixture
def _no_collector():
    compiled()  # torch starts a thread of its own when it first exports
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def material(monkeypatch):
    """Weak references to all that any party prepares."""
    made = []
    for kind in {*subclasses(secinfer.backends.base.Server), *subclasses(secinfer.backends.base.Client)}:

        def noting(role, samples, prepare=kind.prepare):
            materials = prepare(role, samples)
            made.extend(weakref.ref(x) for own in materials for x in own.values())
            return materials

        monkeypatch.setattr(kind, "prepare", noting)
    return made


def subclasses(kind):
    return [x for child in kind.__subclasses__() for x in (child, *subclasses(child))]


def interrupted(*arguments, kind=KeyboardInterrupt):
    del arguments
    raise kind


def alive(references):
    assert references
    return [x() for x in references if x() is not None]


def parts(secure):
    return [weakref.ref(x) for x in (secure, secure._session, secure.plans, secure.latest_plan()[1])]


@pytest.mark.parametrize("calibration", [inputs(64), None], ids=["calibrated", "deferred"])
def test_compiling_again_frees_the_old_module(calibration):
    secure = secinfer.compile(tiny(), calibration)
    kept = secure(X), secure.last_run, secure.last_run.layers, secure.prepare(1)
    watched = parts(secure)
    del secure
    assert not alive(watched)
    assert kept[2].records()


def test_copies_of_a_large_model_do_not_pile_up(monkeypatch):
    watched = [weakref.ref(x) for x in secinfer.compile(tiny(), X).plans._model.parameters()]
    monkeypatch.setattr(secinfer.specializer, "_LARGE_MODEL_BYTES", 0)
    secinfer.compile(tiny())
    assert not alive(watched)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kept_error_holds_no_party_and_no_material(saved, material, backend):  # noqa: F811
    secure = secinfer.load(saved(backend))
    secure.prepare(1)
    errors = []
    for call in secure, secure.simulate:
        for x in X * 1e6, X[:, 1:]:
            try:
                call(x)
            except (RangeError, ValueError) as error:
                errors.append(error)
    watched = parts(secure)
    del secure, call
    assert len(errors) == 4
    assert not alive(watched + material)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_call_frees_the_material_at_once(saved, material, monkeypatch, backend, kind):  # noqa: F811
    secure = secinfer.load(saved(backend))
    secure.prepare(2)
    running = weakref.ref(secure._session._running)
    ((_, client, _),) = running().installed.values()
    monkeypatch.setattr(type(client), "infer", partial(interrupted, kind=kind))
    del client
    with pytest.raises((KeyboardInterrupt, secinfer.LinkError)) as kept:
        secure(X[:1])
    assert kept.value.__traceback__
    assert not alive([running, *material])


def test_connecting_again_ends_the_old_conversation(cluster, monkeypatch):  # noqa: F811
    path, threads = cluster().path, set(threading.enumerate())
    remote = secinfer.connect(path, stock=1)
    with monkeypatch.context() as patch:
        patch.setattr(secinfer.backends.mpc.client.MpcClient, "infer", interrupted)
        with pytest.raises(KeyboardInterrupt) as kept:
            remote(X)
    kept = kept, remote(X), remote.last_run
    watched = [weakref.ref(remote), weakref.ref(remote._session)]
    del remote
    assert not alive(watched)
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_lanes_keep_no_material_after_ctrl_c(material, monkeypatch):
    secure = secinfer.compile(tiny(), inputs(64), backend=secinfer.Trio(lanes=2))
    secure.prepare(2)
    monkeypatch.setattr(secinfer.backends.mpc.client.MpcClient, "infer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        secure(X)
    assert not alive(material)


def test_two_modules_share_nothing(saved):  # noqa: F811
    first, second = secinfer.load(saved()), secinfer.load(saved())
    expected, threads = first(X), threading.active_count()
    first.prepare(2)
    assert torch.equal(second(X), expected)
    assert second.last_run.offline.bytes
    del second
    assert threading.active_count() == threads
    assert torch.equal(first(X), expected)
    assert not first.last_run.offline.bytes


COPIERS = [copy.copy, copy.deepcopy, pickle.dumps, lambda x: torch.save(x, io.BytesIO())]


def test_copies_are_refused_and_spoil_nothing(saved):  # noqa: F811
    with secinfer.load(saved()) as secure:
        secure.prepare(2)
        outer = nn.Sequential(nn.Linear(6, 6), secure)
        for copier in [*COPIERS, lambda x: x.state_dict()]:
            with pytest.raises(TypeError, match=r"secinfer\.load"):
                copier(secure)
        for copier in COPIERS[1:]:
            with pytest.raises(TypeError, match="cannot be copied"):
                copier(outer)
        outer.load_state_dict(outer.state_dict())
        assert torch.equal(outer.eval()(X / 4), secure.simulate(outer[0](X / 4)))
        assert not secure.last_run.offline.bytes


def test_no_copy_of_an_input_owner_encodes_again():
    circuit = garbling.IntegerCircuit(lambda x: x + x, garbling.Integers([2], 4))
    for owner, x in [
        (garbling.Garbler(compiled("garbled")).garble()[1], X[:1]),
        (circuit.garble()[1], torch.tensor([1, 2])),
    ]:
        for copier in COPIERS[1:]:
            with pytest.raises(TypeError, match="cannot be copied"):
                copier(owner)
        twin = copy.copy(owner)
        owner.encode(x)
        with pytest.raises(secinfer.SecinferError, match="has been used"):
            twin.encode(x)


def test_ctrl_c_waits_for_an_import_that_tracing_has_begun(tmp_path_factory, monkeypatch, request):
    class Lazy(nn.Module):
        def forward(self, x):
            return __import__("slow_package").double(x)

    source = "import signal\nsignal.raise_signal(signal.SIGINT)\ndouble = lambda x: 2 * x\n"
    ((folder := tmp_path_factory.mktemp("lazy")) / "slow_package.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    inherited = signal.signal(signal.SIGINT, handler := signal.default_int_handler)  # `pytest &` ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(KeyboardInterrupt):
        secinfer.compile(Lazy().eval(), X)
    assert sys.modules.pop("slow_package").double(1) == 2
    assert signal.getsignal(signal.SIGINT) is handler
