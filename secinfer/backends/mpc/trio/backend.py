"""Trio as a backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.mpc.client import MpcClient
from secinfer.backends.mpc.formats import choose_formats, weight_specs
from secinfer.backends.mpc.layers import Adder
from secinfer.backends.mpc.server import MpcServer, Shareholder
from secinfer.backends.mpc.trio.party import SERVERS, deal
from secinfer.backends.pipeline import count_lanes
from secinfer.net.links import Links
from secinfer.plan.program import Plan, Weights

# On local links, the rounds that a tree saves are worth its extra work up to about this many elements.
_PREFIX_ELEMENTS = 40_000
_PIECE_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Trio(Backend):
    """Three servers that learn nothing of the input, the output or the weights unless two collude.

    `adder` is the circuit for comparisons: "ripple" sends the fewest bytes, "prefix" takes the fewest
    rounds, and "auto" picks for each layer by its size.
    """

    name: ClassVar[str] = "trio"
    servers: ClassVar[tuple[str, ...]] = SERVERS
    widest: ClassVar[int] = 62  # of 64: one goes to a product's factor 2, one to a comparison's sign
    cheap_bits: ClassVar[int] = 31

    adder: Literal["auto", "ripple", "prefix"] = "auto"
    _devices: Sequence[str] = field(default=("cpu",), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.adder not in ("auto", "ripple", "prefix"):
            raise ValueError(f"adder must be 'auto', 'ripple' or 'prefix', not {self.adder!r}.")

    def on(self, devices: Sequence[str]) -> Self:
        return replace(self, _devices=tuple(devices))

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        return {CLIENT: {}, **deal(weights, weight_specs(plan, choose_formats(plan)))}

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        return MpcClient(plan, links)

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        return partial(MpcServer, Shareholder(plan, name, held, self._devices), self._adder_for)

    def piece(self, plan: Plan) -> int:
        return count_lanes(self._devices) * max(1, _PIECE_ELEMENTS // plan.peak_size())

    def memory(self, plan: Plan, samples: int) -> int:
        specs = weight_specs(plan, choose_formats(plan)).values()
        weights = sum(math.prod(shape) * ring.itemsize for shape, ring in specs)
        # P0 may run a whole plan ahead of P2, with some 24 bytes for each value. A layer in progress takes
        # about 100 an element at each server.
        working = 24 * sum(step.size for step in plan.steps) + 100 * len(SERVERS) * plan.peak_size()
        return len(SERVERS) * weights + samples * working

    def _adder_for(self, elements: int) -> Adder:
        if self.adder != "auto":
            return Adder(self.adder)
        return Adder.PREFIX if elements <= _PREFIX_ELEMENTS else Adder.RIPPLE
