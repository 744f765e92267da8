"""Damaged frames raise our own errors, or else arrive at the expected sizes. All runs over socket pairs."""

import socket
import ssl
from collections import Counter
from contextlib import closing, contextmanager

import pytest
import torch

from secinfer.errors import LinkError, ProtocolAbort
from secinfer.net import frames, watch
from secinfer.net.stream import Stream
from secinfer.net.tls import TlsLinks
from tests.fuzz.mutations import EDGES, bounded, damage_bytes, draws

SIZES = [3, 0, 40, 1]


class Plaintext:
    """Stands in for TLS, under which nothing damaged would reach the parser."""

    def wrap_bio(self, incoming, outgoing, server_side):
        self._incoming, self.write = incoming, outgoing.write
        return self

    def pending(self):
        return 0

    def read(self, most, buffer):
        if not (data := self._incoming.read(min(most, len(buffer)))):
            raise ssl.SSLWantReadError
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def stream_of(data):
    """A stream whose peer has said that, and will say no more."""
    near, far = socket.socketpair()
    with near, far:
        far.sendall(data)
        far.shutdown(socket.SHUT_WR)
        yield Stream(near, Plaintext(), server_side=False)


def damage_frames(draw, header, messages):
    """Each message is its header's fields and its payload."""
    if draw.randrange(3):
        fields = draw.choice(messages)[0]
        at = draw.randrange(len(fields))
        widest = header.unpack(b"\xff" * header.size)[at]
        fields[at] = draw.choice([widest, fields[at] + 1, draw.choice(EDGES)]) & widest
        messages = messages[:1] * draw.choice([0, 0, 0, 20]) + messages
    data = b"".join(header.pack(*fields) + payload for fields, payload in messages)
    return data if draw.randrange(2) else damage_bytes(draw, data)


@pytest.mark.parametrize("channels", [[0, 0, 0, 0], [2, 1, 2, 1]], ids=["whole", "split"])
def test_data_frames(channels):
    outcomes, order = Counter(), sorted(zip(channels, SIZES, strict=True), key=lambda message: message[0])
    for draw in draws(500):
        messages = [([size, 1, 0, at], bytes(size)) for at, size in zip(channels, SIZES, strict=True)]
        data = damage_frames(draw, frames.HEADER, messages)
        with stream_of(data) as stream, closing(TlsLinks("a", {"b": stream})) as links, bounded():
            each = [links, *(links.split(2, 2000) if any(channels) else ())]
            try:
                for channel, size in order:
                    assert each[channel].exchange({}, {"b": size})["b"].shape == (size,)
                    each[channel].send("b", torch.zeros(1))
                outcomes["accepted"] += 1
            except (LinkError, ProtocolAbort):
                outcomes["refused"] += 1
    assert min(outcomes["refused"], outcomes["accepted"]) > outcomes.total() / 20


def test_control_frames():
    outcomes, kinds = Counter(), [watch.NOTE, watch.HEARTBEAT, watch.NOTE, watch.FAREWELL]
    for draw in draws(300):
        messages = [([kind, size], bytes(size)) for kind, size in zip(kinds, SIZES, strict=True)]
        with stream_of(damage_frames(draw, watch._HEADER, messages)) as stream:
            watching = watch.Watch("a", silence=60)
            with bounded():
                watching.add("b", "control", stream)
                watching._thread.join()
            failure, heard = watching.failure, watching._controls["b"].inbox
            watching.close(b"")
        assert isinstance(failure, LinkError | ProtocolAbort)
        assert len(heard) <= watch.MOST_NOTES
        outcomes[type(failure)] += 1
    assert outcomes.keys() == {LinkError, ProtocolAbort, watch.Farewell}
