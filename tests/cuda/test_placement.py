"""The parties on torch's fake CUDA tensors, which have a device and a shape but no data."""

from collections import defaultdict
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from secinfer import Garbled, Quad, Trio
from secinfer.backends.garbled import backend as garbled_backend
from secinfer.backends.garbled import parties as garbled_parties
from secinfer.backends.garbled import shift_add
from secinfer.backends.garbled.residues import labels
from secinfer.backends.mpc import backend as mpc_backend
from secinfer.backends.mpc import party
from secinfer.backends.mpc.compiling import part_of
from secinfer.backends.mpc.quad.protocol import QuadProtocol
from secinfer.net.links import Links
from secinfer.ops import queue
from secinfer.ops import ring as ring_ops
from secinfer.plan.program import Argmax, Gather, Linear, MatrixProduct, Max, Result
from tests.conformance.plans import CASES, RINGS, Sketch

CARD = torch.device("cuda", 0)


def real_part_of(*arguments):
    """Programs are real, also among fake tensors."""
    with _disable_current_modes():
        return part_of(*arguments)


class Void(Links):
    def exchange(self, sends, receives, *, offline=False):
        assert all(message.is_cpu and message.is_contiguous() for message in sends.values())
        return {peer: torch.empty(size, dtype=torch.uint8) for peer, size in receives.items()}


class Placement(TorchDispatchMode):
    """Where each of our ops ran. No op may mix devices."""

    def __init__(self):
        super().__init__()
        self.devices = defaultdict(set)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "prim":
            # A list of gates or instructions is checked on the CPU, and the op itself copies it.
            placed = [
                x
                for x, argument in zip(args, op._schema.arguments, strict=False)
                if argument.name not in ("gates", "functions", "program")
            ]
            devices = {x.device for x in tree_leaves((placed, kwargs)) if isinstance(x, torch.Tensor)}
            assert len(devices) <= 1, op
            self.devices[op.name()] |= devices
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("backend", "name"),
    [*((Trio(lanes=1), name) for name in Trio.servers), (Quad(lanes=1), "server3")],
    ids=str,
)
@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("case", CASES)
def test_products_and_circuits_run_on_the_card(monkeypatch, case, ring, backend, name):
    monkeypatch.setattr(queue, "FEWEST_DEVICE_ELEMENTS", 1)
    monkeypatch.setattr(mpc_backend, "find_devices", lambda names: (CARD,))
    # Fake tensors have no bytes to hash or compare.
    for method in ("weight_check", "confirm", "verify"):
        monkeypatch.setattr(QuadProtocol, method, Mock())
    monkeypatch.setattr(QuadProtocol, "agree", lambda *_: [torch.zeros(16, dtype=torch.uint8)] * 6)
    for function in ("Stream", "Event", "synchronize"):
        monkeypatch.setattr(torch.cuda, function, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(party, "part_of", real_part_of)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    sketch = Sketch()
    plan = CASES[case](sketch, RINGS[ring])
    held = backend.deal(plan, sketch.weights)[name]
    with FakeTensorMode(allow_non_fake_inputs=True), Placement() as placement:
        backend.on([str(CARD)]).server(plan, name, held)(Void(name)).infer(1, ())

    ran, kinds = placement.devices, {type(step) for step in plan.steps}
    assert CARD in ran["secinfer::stage"]
    assert ran["secinfer::digest"] <= {CARD}
    assert ran["secinfer::conv"] == ({CARD} if kinds & {Linear, MatrixProduct} else set())
    assert ran["secinfer::gather"] == ({CARD} if kinds & {Gather, Max, Argmax} else set())
    assert (CARD in ran["secinfer::keystream"]) == (
        name in ("server0", "server3") and any(step.weight_shapes() for step in plan.steps)
    )


@pytest.mark.parametrize(
    ("realization", "case"),
    [
        *(("ring", case) for case in CASES),
        ("crt", "residual_block"),
        ("boolean", "residual_block"),
    ],
)
def test_garbling_runs_on_the_card_and_only_hashes_outputs_on_the_cpu(monkeypatch, realization, case):
    monkeypatch.setattr(garbled_backend, "find_devices", lambda name: (CARD,))
    monkeypatch.setattr(labels, "_rows", labels._rows.__wrapped__)  # fake ones must stay out of its cache
    for module in ring_ops, shift_add:
        monkeypatch.setattr(module, "require_width", lambda *_: None)  # fake weights have no values
    monkeypatch.setattr(garbled_parties, "decode_batch", lambda *_: Result([], torch.zeros(1)))
    sketch = Sketch()
    plan, inputs, backend = (
        CASES[case](sketch, RINGS["32-bit"]),
        sketch.samples(1),
        Garbled(realization, "size").on([str(CARD)]),
    )
    pair = sketch.samples(2)
    held = backend.deal(plan, sketch.weights)  # now, so that the programs in the gadgets' cache are real
    with FakeTensorMode(allow_non_fake_inputs=True):
        with Placement() as evaluator:
            server = backend.server(plan, "server0", held["server0"])(Void("server0"))
            server.infer(1, server.prepare(1))
            server.infer(1, ())
            server.infer(2, ())
        with Placement() as garbler:
            client = backend.client(plan, held["client"], Void("client"))
            client.infer(inputs, client.prepare(1))
            client.infer(inputs, ())
            client.infer(pair, ())
    assert evaluator.devices["secinfer::evaluate"] == garbler.devices["secinfer::garble"] == {CARD}
    assert garbler.devices["secinfer::evaluate"] == {torch.device("cpu")}
