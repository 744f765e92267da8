"""What a client's workers say to each other. Two threads stand in for the ranks, and a list for Gloo."""

import threading
from types import SimpleNamespace

import pytest
import torch

from secinfer import LinkError, ProtocolAbort, Run
from secinfer.net.identity import Identity
from secinfer.plan.program import Result
from secinfer.runtime.cluster import ranks
from tests.net.parties import together

SECRET = int.from_bytes(b"secret!!", "little")
CLIENT = Identity("client")


@pytest.fixture
def job(monkeypatch):
    """Runs a function of the rank at both, and gives their results or errors. `wire` is all they sent."""
    own, barrier, posted = threading.local(), threading.Barrier(2), {}

    def all_gather(gathered, tensor, _group):
        posted[own.rank] = tensor
        run.wire.append(tensor.numpy().tobytes())
        barrier.wait()
        gathered[:] = posted[0], posted[1]
        barrier.wait()

    gloo = SimpleNamespace(
        is_initialized=lambda: True,
        new_group=lambda backend: None,
        get_rank=lambda: own.rank,
        get_world_size=lambda: 2,
        all_gather=all_gather,
    )
    monkeypatch.setattr(ranks, "dist", gloo)

    def run(work, batches=(0, 0), identities=(CLIENT, CLIENT)):
        def rank(at):
            own.rank = at
            try:
                return ranks.Ranks(identities[at]).together(
                    "", [torch.tensor([batches[at]])], lambda: work(at)
                )
            except Exception as error:
                return error

        return together(lambda: rank(0), lambda: rank(1))

    run.wire = []
    return run


def answer(rank):
    return Result([torch.tensor([[SECRET, rank]])], torch.tensor([False])), Run()


def test_results_come_in_order_and_never_in_the_clear(job):
    for shares in job(answer):
        assert [result.outputs[0].tolist() for result, _ in shares] == [[[SECRET, 0]], [[SECRET, 1]]]
    assert job.wire
    assert not any(b"secret" in message for message in job.wire)


def test_one_workers_error_is_raised_by_all(job):
    def work(rank):
        if rank:
            raise LinkError("server2 is gone")
        return None, Run()

    assert [(type(error), str(error)) for error in job(work)] == [(LinkError, "server2 is gone")] * 2


def test_workers_with_different_batches_or_keys_get_no_result(job):
    assert [type(error) for error in job(answer, batches=(0, 1))] == [ValueError] * 2
    assert [type(error) for error in job(answer, identities=(CLIENT, Identity("client")))] == [
        ProtocolAbort
    ] * 2
