"""A message as it travels over TLS."""

import ctypes
import struct
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.errors import LinkError
from secinfer.net.links import PeerLost
from secinfer.net.stream import Stream, Task

HEADER = struct.Struct("<QI?B")  # the payload's size, its depth, whether it is offline, and its channel
_DEEPEST = (1 << 32) - 1  # only a peer's false count can bring a clock this far

_ADDRESS_SPACE = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")


class Frame(NamedTuple):
    channel: int  # 0 outside `Links.split`
    depth: int
    offline: bool
    payload: Tensor


def write(stream: Stream, peer: str, frame: Frame) -> Task:
    header = HEADER.pack(frame.payload.nbytes, min(frame.depth, _DEEPEST), frame.offline, frame.channel)
    try:
        yield from stream.write(header, memory_of(frame.payload))
    except OSError as error:
        raise PeerLost(f"the link to {peer} broke: {error}") from error


def read(
    stream: Stream, peer: str, admit: Callable[[int, int], None], deliver: Callable[[Frame], None]
) -> Task:
    """`admit` hears the channel and the size before any memory is spent, and raises to refuse them."""
    header = memoryview(bytearray(HEADER.size))
    try:
        yield from stream.read_into(header)
        size, depth, offline, channel = HEADER.unpack(header)
        admit(channel, size)
        payload = torch.empty(size, dtype=torch.uint8, device="cpu")
        yield from stream.read_into(memory_of(payload))
    except OSError as error:
        raise PeerLost(f"the link to {peer} broke: {error}") from error
    deliver(Frame(channel, depth, offline, payload))


def silent(peers: Iterable[str], seconds: float) -> LinkError:
    return LinkError(f"{' and '.join(sorted(set(peers)))} fell silent for {seconds:g} s")


def memory_of(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which the caller must keep alive.

    Going through `Tensor.view` and `Tensor.numpy` instead makes a small swap take half as long again.
    """
    start = tensor.data_ptr()
    return _ADDRESS_SPACE[start : start + tensor.nbytes]
