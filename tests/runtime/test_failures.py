"""One error that names the cause, nothing printed, nothing left, and a session that works again."""

import os
import signal
import subprocess
import threading

import psutil
import pytest
import torch

from secinfer.errors import LinkError, ProtocolAbort, ResourceError
from secinfer.runtime import Session, processes
from tests.runtime import toy
from tests.runtime.toy import Solo, Toy, batch, make_plan, order, weights

PLAN = make_plan()


def assert_works(session):
    result, _ = session.run(PLAN, weights(), [batch(5)])
    assert torch.equal(result.outputs[0], batch(5) + 10)


def after_each_spawn(monkeypatch, act):
    popen = subprocess.Popen

    def spawn(*arguments, **options):
        process = popen(*arguments, **options)
        act(process)
        return process

    monkeypatch.setattr(subprocess, "Popen", spawn)


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A job started in the background inherits a SIGINT that is ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def interrupt_after(seconds, work):
    """The work is repeated until the interrupt comes, which may be before it has begun."""
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        while True:
            work()
    timer.join()


@pytest.mark.parametrize(
    ("launch", "what", "kind", "message"),
    [
        ("threads", toy.RAISE, LinkError, "^left failed: KeyError: 'as asked'"),
        ("threads", toy.ABORT, ProtocolAbort, "^left failed: as asked"),
        ("threads", toy.EXHAUST, ResourceError, "^left ran out of memory"),
        ("threads", toy.CLIENT_RAISE, LinkError, "^client failed: IndexError: as asked"),
        ("processes", toy.ABORT, ProtocolAbort, "^left failed: as asked"),
        ("processes", toy.KILL, LinkError, "^left was killed by SIGKILL"),
    ],
)
def test_the_party_that_failed_is_named(leftovers, launch, what, kind, message):
    session = Session(Toy(), launch)
    with pytest.raises(kind, match=message):
        session.run(PLAN, weights(), [order(what)])
    assert not leftovers()
    if launch == "threads":  # for processes, which are slow to start, one test below is enough
        assert_works(session)
        session.close()


def test_a_failure_while_installing_is_named(leftovers):
    with pytest.raises(LinkError, match=r"^right failed: ValueError: no such plan"):
        Session(Toy(refuses=True)).run(PLAN, weights(), [batch(1)])


def test_a_backend_that_a_process_cannot_import_is_explained(leftovers):
    class Local(Solo):
        pass

    with pytest.raises(LinkError, match=r"^left failed: AttributeError"):
        Session(Local(), "processes").run(PLAN, weights(), [batch(1)])


def test_a_process_that_exits_is_quoted(leftovers):
    with pytest.raises(LinkError, match=r"^left exited with status 3, after printing:\nlast words"):
        Session(Solo(), "processes").run(PLAN, weights(), [order(toy.EXIT)])


def test_a_frozen_process_is_noticed(leftovers, monkeypatch):
    session = Session(Solo(), "processes")
    assert_works(session)
    monkeypatch.setattr(processes, "FROZEN_SECONDS", 3)
    with pytest.raises(LinkError, match=r"^left is frozen: it gave no sign of life"):
        session.run(PLAN, weights(), [order(toy.FREEZE)])


def test_a_process_frozen_before_its_first_heartbeat_is_noticed(leftovers, monkeypatch):
    monkeypatch.setattr(processes, "FROZEN_SECONDS", 0.1)
    after_each_spawn(monkeypatch, lambda process: process.send_signal(signal.SIGSTOP))
    with pytest.raises(LinkError, match=r"^left is frozen: it never finished starting"):
        Session(Solo(), "processes").run(PLAN, weights(), [batch(1)])


def test_a_death_between_calls_is_reported_once(leftovers):
    session = Session(Toy(), "processes")
    assert_works(session)
    (dealer,) = [p for p in leftovers() if isinstance(p, psutil.Process) and p.cmdline()[-1] == "dealer"]
    assert os.getsid(dealer.pid) != os.getsid(0)  # out of reach of the terminal's Ctrl-C
    dealer.kill()
    with pytest.raises(LinkError, match=r"^dealer was killed"):
        assert_works(session)
    assert not leftovers()
    assert_works(session)
    session.close()


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_ctrl_c_during_a_call(leftovers, launch):
    session = Session(Toy() if launch == "threads" else Solo(), launch)
    session.run(PLAN, weights(), [batch(1)])
    interrupt_after(0.1, lambda: session.run(PLAN, weights(), [order(toy.STALL)]))
    assert not leftovers()


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_ctrl_c_while_starting(leftovers, launch):
    session = Session(Toy(), launch)
    for seconds in 0.0005, 0.001, 0.002, 0.005, 0.02, 0.2:
        interrupt_after(seconds, lambda: session.run(PLAN, weights(), [order(toy.STALL)]))
        assert not leftovers()


def test_ctrl_c_just_as_a_process_is_spawned(leftovers, monkeypatch):
    after_each_spawn(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        Session(Toy(), "processes").run(PLAN, weights(), [batch(1)])


def test_ctrl_c_at_any_moment_never_spoils_a_later_result(leftovers):
    session = Session(Toy(most=1))
    for step in range(1, 40):
        interrupt_after(step * 0.0002, lambda: assert_works(session))
    assert_works(session)
    session.close()
