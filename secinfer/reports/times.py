"""Estimates a call's time from its predicted traffic and work. `benchmarks/reports.py` checks it."""

from typing import NamedTuple

from secinfer.backends.prediction import Prediction
from secinfer.net.shaping import Network

LAN = Network(rtt_ms=0.5, mbit=1000)
WAN = Network(rtt_ms=40, mbit=400)

_UNIT_SECONDS = {
    "bytes": 1e-9,
    "rounds": 150e-6,
    "multiply_adds_8": 0.01e-9,
    "multiply_adds_32": 0.02e-9,
    "multiply_adds_64": 0.1e-9,
    "modular_products": 1e-9,
    "aes_blocks": 1e-9,
}
"""For each `Count`: round figures for all parties on two Zen 3 cores."""


class Estimate(NamedTuple):
    """Seconds."""

    latency: float  # of the longest chain of messages
    transfer: float  # of the busiest link's bytes
    computing: float

    @property
    def seconds(self) -> float:
        return sum(self)


def estimate(prediction: Prediction, network: Network, *, online_only: bool) -> Estimate:
    count, busiest = prediction.online, prediction.online_link_bytes
    if not online_only:
        count, busiest = count.plus(prediction.offline), busiest + prediction.offline_link_bytes
    computing = sum(getattr(count, name) * seconds for name, seconds in _UNIT_SECONDS.items())
    return Estimate(network.seconds(rounds=count.rounds), network.seconds(size=busiest), computing)
