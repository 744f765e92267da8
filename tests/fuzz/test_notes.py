"""Damaged notes and commands raise our own errors. The one server here is the test's own."""

import json
import logging
import multiprocessing
from collections import Counter
from contextlib import closing, suppress

import msgspec
import torch

from secinfer.errors import FormatError, ProtocolAbort, SecinferError
from secinfer.net.watch import Farewell
from secinfer.runtime import control, serve
from secinfer.runtime.cluster import notes
from secinfer.runtime.cost import Run
from tests.conformance.plans import CASES, Sketch
from tests.deploy.models import compiled, inputs
from tests.fuzz.mutations import bounded, damage_bytes, damage_document, draws

NONCE, PIECE, DONE = bytes(notes.NONCE_BYTES), "0" * 32, notes.Done([(1, 20, 30, 40, 50, False)], (3, 4), 5)
PLAN = CASES["signs"](Sketch(), 10)
REQUESTS = [notes.Infer(1, [], True), notes.Infer(1, [PIECE], False), notes.Prepare(1, 2, NONCE)]
NOTES = [
    *REQUESTS,
    notes.Hello(notes.VERSION, "client", "server0", 0, 1, "plan", None, "client", NONCE, "control"),
    notes.Welcome("save", 100, 200, 8),
    notes.Refusal("no"),
    notes.Describe(),
    notes.Start([PIECE], b"terms"),
    notes.Started([PIECE]),
    notes.Vote(b"digest", NONCE),
    DONE,
    notes.Rest(),
    notes.Join(b"terms", 3),
    notes.Meet(NONCE, 3, b"\0"),
    notes.Finished({"garbler": DONE}),
    notes.Ending("link", "lost"),
]


def damage_note(draw, note):
    if draw.randrange(3):
        return notes.encode(damage_document(draw, msgspec.msgpack.decode(notes.encode(note))))
    return damage_bytes(draw, notes.encode(note))


def test_every_kind_of_note_is_fuzzed():
    assert set(map(type, NOTES)) == set(notes.Note.__subclasses__())


def test_notes():
    outcomes = Counter()
    for draw in draws(3000):
        data = damage_note(draw, original := draw.choice(NOTES))
        try:
            with bounded():
                assert str(notes.Ending.of("a", Farewell("b", data)).error()).isprintable()
                note = notes.decode("b", data, type(original))
                reports = {"b": note} if isinstance(note, notes.Done) else getattr(note, "reports", None)
                if reports is not None:
                    run = Run.measured(PLAN, [done.meter(name, PLAN) for name, done in reports.items()], 1.0)
                    assert all(min(x.seconds, x.bytes, x.rounds) >= 0 for x in (run.offline, run.online))
        except ProtocolAbort:
            outcomes["refused"] += 1
            continue
        outcomes["accepted"] += 1
        assert notes.decode("b", notes.encode(note), type(original)) == note
    assert min(outcomes["refused"], outcomes["accepted"]) > outcomes.total() / 20


def test_a_server_outlives_damaged_requests(cluster, caplog):
    servers = cluster("garbled")
    remote = servers.connect()
    group, host = remote._session._groups[0], servers.hosts["server0", 0]
    for draw in draws(20):
        group.connect()
        with suppress(SecinferError):
            group._conversation.watch.tell(["server0"], damage_note(draw, draw.choice(REQUESTS)))
        attendants = list(host._attendants.values())
        group.close()
        for attendant in attendants:
            attendant.join()
    assert "malformed" in caplog.text
    assert not [record.message for record in caplog.records if record.levelno >= logging.ERROR]
    assert torch.equal(remote(x := inputs(2)), compiled("garbled").simulate(x))


def test_commands():
    messages = [
        control.Setup("module", "Trio", {"adder": "auto"}, 2),
        control.Roster({"a": "certificate"}, {"a": 1}),
        control.Failed("LinkError", "lost"),
        serve.Install(1, PLAN, {"a": {"w": ([2], "int32")}}, None),
        serve.Infer(1, 2, False, True),
    ]
    outcomes = Counter()
    for draw in draws(600):
        text, *rest = control.encode(draw.choice(messages))
        damaged = json.dumps(damage_document(draw, json.loads(text))).encode()
        near, far = multiprocessing.Pipe()
        with far:
            control.Channel(far).send([damaged if draw.randrange(3) else damage_bytes(draw, text), *rest])
        try:
            with closing(control.Channel(near)) as channel, bounded():
                message = channel.receive()
        except FormatError:
            outcomes["refused"] += 1
            continue
        outcomes["accepted"] += 1
        assert not isinstance(message, control.Failed) or isinstance(message.error(), SecinferError)
    assert min(outcomes["refused"], outcomes["accepted"]) > outcomes.total() / 20
