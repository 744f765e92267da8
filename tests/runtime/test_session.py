"""Running plans, in both launches."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from secinfer.errors import ResourceError
from secinfer.runtime import Cost, Run, Session
from tests.runtime import toy
from tests.runtime.toy import Toy, batch, make_plan, weights

PLAN = make_plan()


@pytest.fixture(scope="module", params=["threads", "processes"])
def session(request):
    session = Session(Toy(), request.param)
    yield session
    session.close()


def describe(session):
    """A server's torch threads, whether it is in inference mode, and how many plans it holds."""
    result, _ = session.run(PLAN, weights(), [toy.order(toy.DESCRIBE)])
    return result.outputs[0][0].tolist()


@pytest.mark.parametrize(("samples", "pieces"), [(1, 1), (4, 1), (5, 2), (13, 4)])
def test_results_and_costs_are_those_of_the_pieces_together(session, samples, pieces):
    x = batch(samples)
    result, run = session.run(PLAN, weights(), [x])
    assert torch.equal(result.outputs[0], x + 10)
    assert torch.equal(result.out_of_range, x[:, 0] % 2 == 1)
    assert not result.outputs[0].is_inference()
    assert (run.offline.bytes, run.offline.rounds) == (2 * x.nbytes, 1)
    assert (run.online.bytes, run.online.rounds) == ((2 + 2 * toy.SWAPS) * x.nbytes, (2 + toy.SWAPS) * pieces)
    assert run.offline.seconds > 0
    assert run.online.seconds >= 0


def test_pieces_are_nearly_equal(session, monkeypatch):
    sizes, infer = [], toy.ToyClient.infer
    monkeypatch.setattr(
        toy.ToyClient, "infer", lambda self, x, prepared: sizes.append(len(x[0])) or infer(self, x, prepared)
    )
    session.run(PLAN, weights(), [batch(9)])
    assert sizes == [3, 3, 3]


def test_a_plan_is_installed_once_until_it_is_dropped(session):
    held = describe(session)[2]
    plan = make_plan()
    session.run(plan, weights(1), [batch(1)])
    assert describe(session)[2] == held + 1
    assert torch.equal(session.run(plan, weights(2), [batch(1)])[0].outputs[0], batch(1) + 1)
    session.drop(plan)
    session.drop(plan)
    assert describe(session)[2] == held
    assert torch.equal(session.run(plan, weights(2), [batch(1)])[0].outputs[0], batch(1) + 2)


def test_calls_from_many_threads_take_turns(session):
    batches = [batch(1 + at % 6) + at for at in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: session.run(PLAN, weights(), [x])[0], batches)
    assert all(torch.equal(result.outputs[0], x + 10) for result, x in zip(results, batches, strict=True))


def test_servers_run_without_autograd_on_their_share_of_the_threads(session):
    assert describe(session)[:2] == [max(1, round(torch.get_num_threads() / 3)), True]


def test_the_callers_thread_setting_is_left_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(7)
    try:
        assert describe(Session(Toy()))[0] == 2
        with ThreadPoolExecutor(1) as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 7
    finally:
        torch.set_num_threads(before)


def test_no_samples_start_nothing_and_cost_nothing(leftovers):
    session = Session(Toy(), "processes")
    result, run = session.run(PLAN, weights(), [batch(0)])
    assert result.outputs[0].shape == (0, toy.SIZE)
    assert result.out_of_range.shape == (0,)
    assert run == Run(Cost(0, 0, 0, 0), Cost(0, 0, 0, 0))
    assert not leftovers()


def test_a_job_too_large_is_refused_with_its_estimate_before_anything_starts(leftovers):
    session = Session(Toy(bytes_a_sample=10**14), "processes")
    with pytest.raises(ResourceError, match=r"3 sample.* 300\.0 TB"):
        session.run(PLAN, weights(), [batch(5)])
    assert not leftovers()


def test_close_may_be_repeated_and_a_later_call_starts_afresh(leftovers):
    session = Session(Toy())
    for _ in range(2):
        session.run(PLAN, weights(), [batch(1)])
        assert {thread.name for thread in threading.enumerate()} >= {"secinfer-left", "secinfer-right"}
        session.close()
        session.close()
        assert not leftovers()


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_nothing_outlives_the_session(leftovers, launch):
    session = Session(toy.Solo(), launch)
    session.run(PLAN, weights(), [batch(1)])
    assert leftovers()
    del session
    gc.collect()
    assert not leftovers()


def test_an_unknown_launch_is_refused():
    with pytest.raises(ValueError, match="'threads' or 'processes', not 'fork'"):
        Session(Toy(), "fork")


def test_costs_read_well():
    run = Run(Cost(0.0123, 950, 1, 2_500_000), Cost(2, 170_400_000, 1200))
    assert (
        str(run) == "offline: 12.3 ms, 950 B, 1 round, 2.5 MB stored; online: 2.00 s, 170.4 MB, 1,200 rounds"
    )
