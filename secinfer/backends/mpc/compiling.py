"""From a layer to each party's part in it. Parties that share a process share this work."""

from functools import lru_cache

from secinfer.backends.mpc.layers import Layer
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.script.part import Part
from secinfer.backends.mpc.script.values import Script
from secinfer.backends.mpc.shares import Shares
from secinfer.ops.heap import collector_paused
from secinfer.ops.locks import ProcessLock
from secinfer.ops.script import Compiled, compile_script

_lock = ProcessLock()
_MOST_KEPT = 4096


def write(protocol: Protocol, layer: Layer) -> Script:
    shares = Shares(protocol.primitives(layer.word_bits), layer.adder.fan_in)
    layer.write(shares)
    return shares.script


def compiled(protocol: Protocol, layer: Layer) -> Compiled:
    # Without the lock, every party and lane would write the same script at the same time.
    with _lock():
        return _compiled(protocol, layer)


@lru_cache(_MOST_KEPT)
def part_of(protocol: Protocol, layer: Layer, party: int) -> Part:
    return Part(compiled(protocol, layer), party, protocol.servers)


@lru_cache(_MOST_KEPT)
def _compiled(protocol: Protocol, layer: Layer) -> Compiled:
    with collector_paused():
        script = write(protocol, layer)
        stages = compile_script(script.values, protocol.groups, script.word_bits)
        script.forget()
    return stages
