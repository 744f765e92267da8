"""The best rates that this machine shows. Each is one core's, on data in its cache, times the cores."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial

import torch

from benchmarks.timing import timings
from secinfer.crypto.homomorphic.scheme import DEGREE, find_primes
from secinfer.net.identity import Identity
from secinfer.net.stream import Stream, Task, Tasks
from secinfer.ops import aes, polynomials
from secinfer.ops.digits import DigitConvolution
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution, ring_for
from secinfer.ops.threads import own_threads

FLOAT, MODULAR = "float products", "modular products"
AES, MEMORY, TLS = "AES blocks", "bytes in memory", "bytes over TLS"

_ROUNDS, _REPEATS = 4, 15  # rounds, so that a passing disturbance lowers no rate
_BUFFER_BYTES = 1 << 20
_DENSE = [Geometry.dense(576, 256, 256), Geometry.dense(144, 1024, 256)]
_LARGEST_READ = 1 << 28  # far beyond any cache


def products(bits: int, *, narrow: bool = False) -> str:
    """If `narrow`, their factors have half as many bits."""
    return f"{bits // 2}-to-{bits}-bit products" if narrow else f"{bits}-bit products"


def measure_rates() -> dict[str, float]:
    """How many of each a second."""
    cores, rates = torch.get_num_threads(), {}
    with own_threads(1), _tls_pair() as pair:
        for unit, count, work in list(_trials(*pair)) * _ROUNDS:
            rates[unit] = max(rates.get(unit, 0.0), cores * count / min(timings(work, _REPEATS)))
    return rates


def reading_seconds(size: int) -> float:
    """To read that many bytes once more, from whichever cache holds them."""
    block = min(max(1 << size.bit_length() >> 1, 4 * _BUFFER_BYTES), _LARGEST_READ)
    return size / block * _reading_seconds(block)


@cache
def _reading_seconds(size: int) -> float:
    return min(timings(torch.ones(size // 4).sum, 9))


def _trials(sender: Stream, receiver: Stream) -> Iterator[tuple[str, int, Callable[[], object]]]:
    for g in _DENSE:
        x, weight = torch.ones(1, g.in_size), torch.ones(g.weight_shape)
        yield FLOAT, g.multiply_adds, partial(torch.mm, x.view(g.width, -1), weight.view(g.channels, -1))
        for bits, factor_bits in (32, 16), (32, 32), (64, 32), (64, 64):
            layer = Convolution(
                g, weight.to(ring_for(bits)), None, input_bits=factor_bits, weight_bits=factor_bits
            )
            unit = products(bits, narrow=factor_bits < bits)
            yield unit, g.multiply_adds, partial(layer, x.to(ring_for(factor_bits)))
        layer, out = DigitConvolution(g, weight.long(), 3), torch.empty(1, g.out_size, dtype=torch.uint8)
        yield products(8), g.multiply_adds, partial(layer, x.byte(), out)

    residues = torch.ones(8, 1, DEGREE, dtype=torch.int64)
    butterflies = residues.numel() // 2 * (DEGREE.bit_length() - 1)
    for bits in 40, 59:
        yield MODULAR, butterflies, partial(polynomials.transform, residues, find_primes((bits,)))

    keys = aes.expand_key(torch.zeros(aes.BLOCK_BYTES, dtype=torch.uint8))
    yield AES, _BUFFER_BYTES // aes.BLOCK_BYTES, partial(aes.keystream, keys, 0, _BUFFER_BYTES)
    source, target = torch.ones(2, _BUFFER_BYTES, dtype=torch.uint8)
    yield MEMORY, _BUFFER_BYTES, partial(target.copy_, source)
    sent, received = source.numpy().data, target.numpy().data
    yield TLS, _BUFFER_BYTES, lambda: _finish(sender.write(b"", sent), receiver.read_into(received))


@contextmanager
def _tls_pair() -> Iterator[tuple[Stream, Stream]]:
    """Both ends of a connection on loopback."""
    ours, theirs = Identity("sender"), Identity("receiver")
    with socket.create_server(("127.0.0.1", 0)) as door:
        calling, (called, _) = socket.create_connection(door.getsockname()), door.accept()
    sender = Stream(calling, ours.context([theirs.certificate], server_side=False), server_side=False)
    receiver = Stream(called, theirs.context([ours.certificate], server_side=True), server_side=True)
    with closing(sender), closing(receiver):
        _finish(sender.handshake(), receiver.handshake())
        yield sender, receiver


def _finish(*work: Task) -> None:
    tasks = Tasks(work)
    while tasks.waiting:
        tasks.step(1)
