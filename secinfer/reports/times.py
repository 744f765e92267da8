"""Estimates a call's time from its predicted traffic and work, at this machine's speed."""

import time
from functools import cache
from typing import NamedTuple

import torch

from secinfer.backends.prediction import Count, Prediction
from secinfer.net.shaping import Network
from secinfer.ops import aes
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution
from secinfer.ops.threads import own_threads

LAN = Network(rtt_ms=0.5, mbit=1000)
WAN = Network(rtt_ms=40, mbit=400)

# One Zen 3 core's, for the yardstick and for each unit of a `Count`. `./run benchmark reports` prints them.
YARDSTICK_SECONDS = 1.15e-03
UNIT_SECONDS = {
    "bytes": 1.2e-09,
    "messages": 9.3e-05,
    "multiply_adds_8": 1.7e-10,
    "multiply_adds_32": 2.8e-11,
    "multiply_adds_64": 4.1e-11,
    "modular_products": 8.5e-09,
    "aes_blocks": 3.6e-10,
}
_MOST_CORES = 8  # few layers keep more busy
_REPEATS = 8


class Estimate(NamedTuple):
    """Seconds."""

    latency: float  # of the longest chain of messages
    transfer: float  # of the busiest link's bytes
    computing: float

    @property
    def seconds(self) -> float:
        return sum(self)


class Machine(NamedTuple):
    """The CPU that all parties share."""

    cores: int
    yardstick_seconds: float

    @staticmethod
    def here() -> "Machine":
        return Machine(min(torch.get_num_threads(), _MOST_CORES), _yardstick_seconds())

    def load(self, count: Count) -> dict[str, float]:
        """The units that each core does. Messages cost Python's work, which runs on one at a time."""
        return {x: getattr(count, x) / (1 if x == "messages" else self.cores) for x in UNIT_SECONDS}

    def estimate(self, prediction: Prediction, network: Network, *, online_only: bool) -> Estimate:
        count, busiest = prediction.online, prediction.online_link_bytes
        if not online_only:
            count, busiest = count.plus(prediction.offline), busiest + prediction.offline_link_bytes
        computing = sum(x * UNIT_SECONDS[unit] for unit, x in self.load(count).items())
        computing *= self.yardstick_seconds / YARDSTICK_SECONDS
        return Estimate(network.seconds(rounds=count.rounds), network.seconds(size=busiest), computing)


@cache
def _yardstick_seconds() -> float:
    """One core's time for a ring product and a keystream, which take about as long as each other."""
    geometry, keys = Geometry.dense(256, 256, 256), aes.expand_key(torch.zeros(16, dtype=torch.uint8))
    x = torch.ones(1, geometry.in_size, dtype=torch.int32)
    with own_threads(1):
        layer = Convolution(geometry, torch.ones(geometry.weight_shape, dtype=torch.int32), None)

        def seconds() -> float:
            began = time.perf_counter()
            layer(x)
            for _ in range(100):
                aes.keystream(keys, 0, 1 << 16)
            return time.perf_counter() - began

        return min(seconds() for _ in range(_REPEATS))
