"""What Trio and Quad have in common as backends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.mpc import cost
from secinfer.backends.mpc.client import MpcClient
from secinfer.backends.mpc.layers import Adder
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.server import MpcServer, Shareholder
from secinfer.backends.mpc.setting import Setting
from secinfer.net.links import Links
from secinfer.ops.devices import find_devices
from secinfer.plan.program import Plan, ShortIndex, Weights

# On local links, the rounds that a tree saves are worth its extra work up to about this many elements.
_PREFIX_ELEMENTS = 40_000
_PIECE_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class MpcBackend(Backend):
    """`weights="public"` gives every server the weights, which saves messages.

    `adder` is the circuit for comparisons: "ripple" sends the fewest bytes, "prefix" takes the fewest
    rounds, and "auto" picks for each layer by its size.

    `key_bits=8` takes each ReLU's sign from the top 8 bits of its range, and rounds at random. It is cheaper
    and less accurate, and `simulate` then follows the same law, not the same bits.
    """

    protocol: ClassVar[Protocol]
    widest: ClassVar[int] = 62  # of 64: one goes to a product's factor 2, one to a comparison's sign
    cheap_bits: ClassVar[int] = 31

    weights: Literal["secret", "public"] = "secret"
    adder: Literal["auto", "ripple", "prefix"] = "auto"
    key_bits: int | None = None
    _devices: Sequence[str] = field(default=("cpu",), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.weights not in ("secret", "public"):
            raise ValueError(f"weights must be 'secret' or 'public', not {self.weights!r}.")
        if self.adder not in ("auto", "ripple", "prefix"):
            raise ValueError(f"adder must be 'auto', 'ripple' or 'prefix', not {self.adder!r}.")
        if self.key_bits is not None and not (isinstance(self.key_bits, int) and self.key_bits >= 2):
            raise ValueError(f"key_bits must be None or a whole number from 2 up, not {self.key_bits!r}.")

    @property
    def rounds_at_random(self) -> bool:
        return self.key_bits is not None

    @property
    def short_index(self) -> ShortIndex | None:
        return None if self.key_bits is None else ShortIndex(self.key_bits)

    def on(self, devices: Sequence[str]) -> Self:
        return replace(self, _devices=tuple(devices))

    def setting(self, plan: Plan) -> Setting:
        return Setting(plan, self.protocol, self._adder_for, public_weights=self.weights == "public")

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        specs = self.setting(plan).weight_specs
        if self.weights == "public":
            plain = {name: weights[name].to(ring).contiguous() for name, (_, ring) in specs.items()}
            held = [dict(plain) for _ in self.servers]
        else:
            held = self.protocol.deal(weights, specs)
        return {CLIENT: {}, **dict(zip(self.servers, held, strict=True))}

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        return MpcClient(self.setting(plan), links)

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        device = find_devices(self._devices)[0]
        return partial(MpcServer, Shareholder(self.setting(plan), name, held, device, self.piece(plan)))

    def piece(self, plan: Plan) -> int:
        return max(1, _PIECE_ELEMENTS // plan.peak_size())

    def memory(self, plan: Plan, samples: int) -> int:
        specs, servers = self.setting(plan).weight_specs.values(), len(self.servers)
        weights = sum(math.prod(shape) * ring.itemsize for shape, ring in specs)
        # A server that only sends may run a whole plan ahead of one that only receives, with some 24 bytes
        # for each value. A layer in progress takes about 100 an element at each server.
        ahead = 24 * (servers - 2) * sum(step.size for step in plan.steps)
        return servers * weights + samples * (ahead + 100 * servers * plan.peak_size())

    def prepared_bytes(self, plan: Plan) -> dict[str, int]:
        return cost.prepared_bytes(self.setting(plan))

    def _adder_for(self, elements: int) -> Adder:
        if self.adder != "auto":
            return Adder(self.adder)
        return Adder.PREFIX if elements <= _PREFIX_ELEMENTS else Adder.RIPPLE
