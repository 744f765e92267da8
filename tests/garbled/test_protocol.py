"""The backend over links: preparing, streaming, and what goes wrong on the way."""

import os

import numpy as np
import pytest
import torch
from torch import nn

import secinfer
from benchmarks import models
from secinfer import ProtocolAbort, ResourceError, SecinferError
from secinfer.backends.garbled import tables
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.memory import MemoryLinks
from secinfer.plan.simulator import Simulator
from secinfer.runtime import session
from tests.conformance.plans import CASES, RINGS, Sketch


@pytest.fixture
def wiretap(monkeypatch):
    """Calls `tap(sender, tensor, offline)` for each message, and sends what that returns, if anything."""
    exchange = MemoryLinks.exchange

    def install(tap):
        def tapped(links, sends, receives, *, offline=False):
            for peer, tensor in sends.items():
                changed = tap(links.name, tensor, offline)
                sends = {peer: tensor if changed is None else changed}
            return exchange(links, sends, receives, offline=offline)

        monkeypatch.setattr(MemoryLinks, "exchange", tapped)

    return install


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("case", CASES)
def test_prepared_equals_streamed_and_the_predicted_bytes(case, ring):
    sketch, running = Sketch(), session.Session(secinfer.Garbled())
    plan = CASES[case](sketch, RINGS[ring])
    circuit, inputs = running.backend.circuit(plan, running.backend.choice(plan)), sketch.samples(2)
    streamed, _ = running.run(plan, sketch.weights, inputs)
    offline = running.prepare(plan, sketch.weights, 2)
    prepared, run = running.run(plan, sketch.weights, inputs)
    running.close()
    assert all(map(torch.equal, prepared.outputs, streamed.outputs))
    assert (offline.bytes, offline.rounds) == (2 * (circuit.table_bytes + SEED_BYTES), 1)
    assert (run.online.bytes, run.online.rounds) == (2 * 16 * (circuit.input_wires + circuit.output_wires), 2)
    assert run.offline.bytes == 0


@pytest.mark.parametrize("depth", [1, 12])
def test_online_is_two_small_messages_at_any_depth(depth, wiretap):
    torch.manual_seed(0)
    layers = [layer for _ in range(depth) for layer in (nn.Linear(20, 20), nn.ReLU())]
    for dense in layers[::2]:
        nn.init.kaiming_normal_(dense.weight)
    x, messages = torch.randn(16, 20), []
    with secinfer.compile(nn.Sequential(*layers, nn.Linear(20, 3)).eval(), x, backend="garbled") as secure:
        secure.prepare(4)
        wiretap(lambda sender, tensor, offline: messages.append((sender, tensor.nbytes)))
        assert torch.equal(secure(x[:4]), secure.simulate(x[:4]))
    (first, there), (second, back) = messages
    assert (first, second) == ("client", "server0")
    assert there <= 4 * 20 * 256
    assert back <= 4 * 3 * 1024


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_prepared_circuits_run_out_and_the_rest_are_streamed(model, images, launch):
    with secinfer.compile(model, images, backend="garbled", launch=launch) as secure:
        one = secure.prepare(1).stored_bytes
        assert secure.prepare(2).stored_bytes == 3 * one
        for batch, streamed in (images[:2], 0), (images[2:5], 2), (images[5:6], 1):
            assert torch.equal(secure(batch), secure.simulate(batch))
            assert secure.last_run.offline.bytes // one == streamed
            assert secure.last_run.online.rounds == 2 * ((streamed > 0) + (streamed < len(batch)))
        assert secure.prepare(1).stored_bytes == one


def test_the_stream_never_runs_more_than_a_few_parts_ahead(secure, images, wiretap, monkeypatch):
    monkeypatch.setattr(tables, "_PART_BYTES", 100_000)
    secure(images[:1])
    ahead, sizes = [0], []

    def count(sender, tensor, offline):
        if offline and tensor.nbytes != SEED_BYTES:
            ahead.append(1 if sender == "client" else -1)
            sizes.append(tensor.nbytes)

    wiretap(count)
    assert torch.equal(secure(images), secure.simulate(images))
    assert len(sizes) > 100
    assert max(sizes) <= 200_000  # a part is at least one tile
    assert torch.tensor(ahead).cumsum(0).max() <= tables.PARTS_AHEAD


def test_no_two_samples_share_a_key_a_table_or_a_label_whatever_torchs_seed(secure, images, wiretap):
    secure(images[:1])
    sent = []
    wiretap(lambda sender, tensor, offline: sent.append(tensor.view(-1).view(torch.uint8).clone()))
    for _ in range(2):
        torch.manual_seed(0)
        secure.prepare(1)
        secure(images[:1].repeat(2, 1, 1, 1))
    blocks = torch.cat([message for message in sent if len(message) > 1]).view(torch.int64)[::2]
    assert len(blocks.unique()) == len(blocks)


@pytest.mark.parametrize("target", ["tables", "input", "output"])
def test_a_changed_message_aborts_and_discards_what_was_prepared(
    secure, images, wiretap, monkeypatch, target
):
    def spoil(sender, tensor, offline):
        kind = "output" if sender != "client" else "tables" if offline else "input"
        return tensor ^ 2 if kind == target and tensor.nbytes > SEED_BYTES else None

    secure(images[:1])
    wiretap(spoil)
    secure.prepare(2)
    with pytest.raises(ProtocolAbort, match="cannot give"):
        secure(images[:1])
    monkeypatch.undo()
    assert torch.equal(secure(images[:1]), secure.simulate(images[:1]))
    assert secure.last_run.offline.bytes > 0


def test_a_replayed_answer_aborts(secure, images, wiretap):
    answers = []

    def replay(sender, tensor, offline):
        if sender != "client" and not offline:
            answers.append(tensor)
            return answers[0]
        return None

    wiretap(replay)
    secure(images[:1])
    with pytest.raises(ProtocolAbort):
        secure(images[:1])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_nothing_prepared(secure, images):
    secure.prepare(1)
    if (child := os.fork()) == 0:
        os._exit(secure._session._running is not None)
    assert os.waitpid(child, 0)[1] == 0
    secure(images[:1])
    assert secure.last_run.offline.bytes == 0


def test_preparing_more_than_fits_is_refused_before_it_starts(secure, wiretap):
    sent = []
    wiretap(lambda sender, tensor, offline: sent.append(tensor))
    with pytest.raises(ResourceError, match=r"preparing 1000000000 sample.* needs about .* TB"):
        secure.prepare(10**9)
    assert not sent


def test_what_is_already_stored_counts_against_memory(secure, images):
    one = secure.prepare(1).stored_bytes
    secure._session._memory = secure._session.backend.memory(secure.latest_plan()[1].plan, 1).peak + 4 * one
    secure.prepare(2)
    with pytest.raises(ResourceError):
        secure.prepare(2)
    secure(images[:3])
    assert secure.last_run.offline.bytes == 0
    secure.prepare(2)


@pytest.mark.parametrize("samples", [0, -1, 1.5, True, "2"])
def test_prepare_takes_a_positive_count(secure, samples):
    with pytest.raises(ValueError, match="positive whole number"):
        secure.prepare(samples)


def test_prepare_says_what_is_missing(model, images, secure):
    with pytest.raises(ValueError, match="calibration="):
        secinfer.compile(model, backend="garbled").prepare(1)
    secure.close()
    with pytest.raises(SecinferError, match="closed"):
        secure.prepare(1)


def test_calibrating_again_discards_prepared_circuits(model, images):
    with secinfer.compile(model, backend="garbled") as secure:
        secure(images)
        secure.prepare(1)
        with pytest.warns(UserWarning, match="Calibrating again"):
            secure(images[:1] * 100)
        assert secure.last_run.offline.bytes > 0


def test_a_full_gpu_is_noticed_before_preparing_starts(secure, monkeypatch):
    monkeypatch.setattr(secinfer.Garbled, "device_memory", lambda backend: 1000)
    with pytest.raises(ResourceError, match="on the GPU"):
        secure.prepare(1)


def test_it_runs_on_one_device(model):
    with pytest.raises(ValueError, match="one device"):
        secinfer.compile(model, backend="garbled", device=["cpu", "cpu"])


@pytest.mark.skipif(not models.DATA.is_dir(), reason="SECINFER_DATA does not name the trained models' folder")
def test_the_trained_resnet32_equals_simulate():
    calibration, images = models.cifar10("train_2000")[0][:66].split(64)
    with secinfer.compile(models.trained_resnet(32), calibration, backend="garbled") as secure:
        assert torch.equal(secure(images), secure.simulate(images))


def test_simulating_other_shapes_neither_misleads_prepare_nor_loses_its_circuits():
    x = torch.ones(2, 3)
    with secinfer.compile(torch.nn.ReLU(), x, backend="garbled") as secure:
        secure.simulate(torch.ones(2, 4))
        secure.prepare(np.int64(2))
        for size in range(5, 13):
            secure.simulate(torch.ones(2, size))
        secure(x)
        assert secure.last_run.offline.bytes == 0


def test_what_another_module_has_stored_counts_against_memory(model, images, secure):
    with secinfer.compile(model, images, backend="garbled") as other:
        one = other.prepare(4).stored_bytes // 4
        secure._session._memory = (
            secure._session.backend.memory(secure.latest_plan()[1].plan, 1).peak + 4 * one
        )
        with pytest.raises(secinfer.ResourceError):
            secure.prepare(1)
    secure.prepare(1)


def test_small_circuits_share_parts_and_a_changed_one_aborts(wiretap, monkeypatch):
    sketch, running, sizes = Sketch(), session.Session(secinfer.Garbled("ring")), []
    plan = sketch.plan(sketch.rescale(sketch.dense(sketch.input(5, 6), 16, 4), 3, rectify=True))
    inputs, one = sketch.samples(14), running.backend.planned(plan).circuit.table_bytes
    monkeypatch.setattr(tables, "_PART_BYTES", 3 * one)
    running.run(plan, sketch.weights, [inputs[0][:1]])
    wiretap(lambda sender, tensor, offline: sizes.extend([tensor.nbytes] * (offline and sender == "client")))
    result, run = running.run(plan, sketch.weights, inputs)
    assert torch.equal(result.outputs[0], Simulator(plan, sketch.weights)(inputs).outputs[0])
    assert sizes == [14 * SEED_BYTES, *[3 * one] * 4, 2 * one]
    assert run.offline.rounds == 4
    wiretap(lambda sender, tensor, offline: tensor ^ 2 if tensor.nbytes == 2 * one else None)
    with pytest.raises(ProtocolAbort, match="cannot give"):
        running.run(plan, sketch.weights, inputs)
    running.close()
