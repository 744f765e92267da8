"""Mini-batches in flight together. Several CPU devices run the very code that schedules GPUs."""

import threading
from collections import Counter

import pytest
import torch
from torch import nn

import secinfer
from secinfer import Trio
from secinfer.backends.mpc.client import MpcClient
from secinfer.net.memory import MemoryLinks
from secinfer.ops.geometry import Geometry
from secinfer.ops.queue import Queue
from secinfer.ops.ring import Convolution
from secinfer.plan.simulator import Simulator
from secinfer.runtime import Session
from secinfer.runtime.failure import explain
from tests.conformance.plans import CASES, RINGS, Sketch

TWO_CPUS = ["cpu", "cpu"]


@pytest.fixture
def network():
    torch.manual_seed(0)
    features = [
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 3),
        nn.MaxPool2d(2),
    ]
    return nn.Sequential(*features, nn.ReLU(), nn.Flatten(), nn.Linear(72, 5)).eval(), torch.randn(
        11, 3, 16, 16
    )


@pytest.fixture(params=["two CPUs", "one card", "every card and a CPU"])
def devices(request):
    if request.param == "two CPUs":
        return TWO_CPUS
    request.getfixturevalue("card")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return "cuda" if request.param == "one card" else [*cards, "cpu"]


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_any_batch_equals_the_simulator(network, devices, launch):
    model, x = network
    with secinfer.compile(model, x, device=devices, launch=launch) as secure:
        for samples in (11, 1, 2, 5):
            assert torch.equal(secure(x[:samples]), secure.simulate(x[:samples]))


@pytest.mark.parametrize("backend", ["trio", "quad"])
@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_large_layers_on_the_card_mix_with_small_ones_on_the_cpu(card, network, backend, launch):
    features, x = network[0][:-1], torch.randn(9, 3, 128, 128)
    model = nn.Sequential(*features, nn.Linear(8 * 31 * 31, 5)).eval()
    with secinfer.compile(model, x, backend=backend, device=card.device, launch=launch) as secure:
        secure.prepare(5)
        assert torch.equal(secure(x), secure.simulate(x))


class Shifted(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.layer = nn.Linear(4, 3, device=device)
        self.shift = torch.ones(3, device=device)  # neither a parameter nor a buffer

    def forward(self, x):
        return self.layer(x).relu() + self.shift


@pytest.mark.parametrize("exported", [False, True])
def test_models_and_inputs_may_live_on_the_device(request, devices, exported):
    home = torch.device("cpu") if devices is TWO_CPUS else request.getfixturevalue("card").device
    torch.manual_seed(0)
    model, x = Shifted(home).eval(), torch.randn(64, 4, device=home)
    with secinfer.compile(
        torch.export.export(model, (x,)) if exported else model, x, device=devices
    ) as secure:
        y = secure(x)
    assert y.device == model.layer.weight.device == model.shift.device == home
    torch.testing.assert_close(y, model(x), atol=0.1, rtol=0)


def test_messages_larger_than_a_socket_holds():
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.input(600_000, 30), 5, rectify=True))
    inputs = sketch.samples(6)  # a piece of four mini-batches at most, so two pieces
    session = Session(Trio().on(TWO_CPUS), "processes")
    result, _ = session.run(plan, sketch.weights, inputs)
    session.close()
    assert torch.equal(result.outputs[0], Simulator(plan, sketch.weights)(inputs).outputs[0])


def test_every_device_gets_as_many_lanes():
    assert [Trio().on(["cuda"] * count).lanes for count in (1, 2, 3, 8)] == [4, 4, 6, 8]
    assert Trio().on(["cpu"]).on(["cuda"]).lanes == 1


def test_no_two_mini_batches_share_a_mask(monkeypatch):
    """With equal samples, P0's messages are made of masks alone, and shared ones would repeat."""
    sent, exchange = Counter(), MemoryLinks.exchange

    def record(self, sends, receives, **options):
        if self.name == "server0":
            sent.update({message.numpy().tobytes() for message in sends.values() if message.nbytes >= 16})
        return exchange(self, sends, receives, **options)

    monkeypatch.setattr(MemoryLinks, "exchange", record)
    sketch = Sketch()
    plan = CASES["residual_block"](sketch, RINGS["32-bit"])
    session = Session(Trio().on(TWO_CPUS))
    session.run(plan, sketch.weights, [x.repeat(8, 1) for x in sketch.samples(1)])
    session.close()
    seeds = [message for message in sent if len(message) == 16]
    assert len(seeds) >= 2 * session.backend.lanes
    assert set(sent.values()) == {1}


def test_lanes_do_not_wait_for_each_other(network, monkeypatch):
    """One lane of one server hears from its device only once every other lane has its answer."""
    model, x = network
    answered, infer = threading.Barrier(4, timeout=30), MpcClient.infer
    stalls = ["secinfer-server1-lane0"]

    def download(self, tensors):
        if threading.current_thread().name in stalls:
            stalls.clear()
            answered.wait()
        return list(tensors)

    def infer_and_wait(self, *arguments):
        result = infer(self, *arguments)
        if not threading.current_thread().name.endswith("lane0"):
            answered.wait()
        return result

    monkeypatch.setattr(Queue, "download", download)
    monkeypatch.setattr(MpcClient, "infer", infer_and_wait)
    with secinfer.compile(model, x, device=TWO_CPUS) as secure:
        assert torch.equal(secure(x), secure.simulate(x))
    assert not stalls


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA out of memory for an op's result"),
        RuntimeError("CUDA error: out of memory"),
    ],
    ids=["torch", "op", "pinned"],
)
def test_running_out_of_memory_in_one_lane_stops_them_all(network, monkeypatch, error):
    model, x = network
    convolve = Convolution.__call__

    def fail_in_one_lane(self, x):
        if threading.current_thread().name.endswith("server1-lane2"):
            raise error
        return convolve(self, x)

    before = set(threading.enumerate())
    with secinfer.compile(model, x, device=TWO_CPUS) as secure:
        with monkeypatch.context() as patch:
            patch.setattr(Convolution, "__call__", fail_in_one_lane)
            with pytest.raises(secinfer.ResourceError, match="server1 ran out of memory"):
                secure(x)
        assert set(threading.enumerate()) <= before
        assert torch.equal(secure(x), secure.simulate(x))


def test_a_full_card_is_a_resource_error(card):
    """The result alone would take a terabyte."""
    geometry = Geometry(1, 1, 1, 1 << 14, 1 << 14, 1024)
    layer = Convolution(
        geometry, torch.ones(geometry.weight_shape, dtype=torch.int32, device=card.device), None
    )
    with pytest.raises(RuntimeError) as raised:
        layer(torch.ones(1, 1, dtype=torch.int32, device=card.device))
    assert isinstance(explain("server0", raised.value), secinfer.ResourceError)
