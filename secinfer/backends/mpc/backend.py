"""What Trio and Quad have in common as backends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

import torch

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.lanes import Lanes, balanced_assignments
from secinfer.backends.ledger import Ledger
from secinfer.backends.mpc import cost, memory
from secinfer.backends.mpc.client import MpcClient
from secinfer.backends.mpc.layers import Adder
from secinfer.backends.mpc.protocol import Protocol
from secinfer.backends.mpc.server import MpcServer, Shareholder
from secinfer.backends.mpc.setting import Setting
from secinfer.backends.prediction import Memory, Place
from secinfer.net.links import Links
from secinfer.net.shaping import Network
from secinfer.ops.devices import find_devices
from secinfer.plan.cache import by_plan
from secinfer.plan.program import Plan, ShortIndex, Weights

_PIECE_ELEMENTS = 1 << 20
_GPU_PIECE_ELEMENTS = 1 << 24  # each round costs a launch and two copies, however little it does
_LANES = 4  # keep a GPU or a network busy
_MOST_LANES = 128
_MESSAGE_SECONDS = 100e-6  # of Python, in each lane
_ROTATED_BYTES = 1 << 30  # the most weights that a server holds for a rotation that nobody asked for

# What a tree of carries saves and costs beside a ripple, in a typical layer.
_ROUNDS_SAVED = 7
_ROUND_SECONDS = 50e-6  # of work, whatever the network
_ELEMENT_SECONDS = 8.75e-9
_ELEMENT_BYTES = 5.5  # on the dealer's link


@dataclass(frozen=True)
class MpcBackend(Backend):
    """What Trio and Quad share. `Trio` describes the options."""

    protocol: ClassVar[Protocol]
    widest: ClassVar[int] = 62  # of 64: one goes to a product's factor 2, one to a comparison's sign
    cheap_bits: ClassVar[int] = 31

    weights: Literal["secret", "public"] = "secret"
    adder: Literal["auto", "ripple", "prefix"] = "auto"
    key_bits: int | None = None
    lanes: int | None = None
    rotate: bool | None = None
    _network: dict[str, float] = field(default_factory=dict, repr=False, hash=False, kw_only=True)
    _devices: Sequence[str] = field(default=("cpu",), repr=False, kw_only=True)
    _gpu_sized: bool | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.weights not in ("secret", "public"):
            raise ValueError(f"weights must be 'secret' or 'public', not {self.weights!r}.")
        if self.adder not in ("auto", "ripple", "prefix"):
            raise ValueError(f"adder must be 'auto', 'ripple' or 'prefix', not {self.adder!r}.")
        if self.key_bits is not None and not (isinstance(self.key_bits, int) and self.key_bits >= 2):
            raise ValueError(f"key_bits must be None or a whole number from 2 up, not {self.key_bits!r}.")
        if self.lanes is not None and not (isinstance(self.lanes, int) and 1 <= self.lanes <= _MOST_LANES):
            raise ValueError(
                f"lanes must be None or a whole number from 1 to {_MOST_LANES}, not {self.lanes!r}."
            )
        if self.rotate not in (None, True, False):
            raise ValueError(f"rotate must be None, True or False, not {self.rotate!r}.")
        vars(self).update(_devices=tuple(self._devices))  # JSON makes a list of it

    @property
    def rounds_at_random(self) -> bool:
        return self.key_bits is not None

    @property
    def short_index(self) -> ShortIndex | None:
        return None if self.key_bits is None else ShortIndex(self.key_bits)

    def on(self, devices: Sequence[str]) -> Self:
        """The first call settles the lanes and their size, so hosts with different devices still agree."""
        waits = self._network or list(devices) != ["cpu"]
        lanes = self.lanes or (_round_up(_LANES, len(devices)) if waits else 1)
        gpu_sized = "cpu" not in devices if self._gpu_sized is None else self._gpu_sized
        return replace(self, lanes=lanes, _devices=tuple(devices), _gpu_sized=gpu_sized)

    def over(self, network: Network) -> Self:
        return replace(self, _network=asdict(network))

    def setting(self, plan: Plan) -> Setting:
        return Setting(plan, self.protocol, self._adder_for, public_weights=self.weights == "public")

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        return self._lanes(plan).deal(partial(self._deal_once, self.setting(plan), weights))

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        setting = self.setting(plan)
        return self._lanes(plan).client(
            lambda _, links: MpcClient(setting, links), held, links, cost.released_bytes(setting)
        )

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        setting, lanes = self.setting(plan), self._lanes(plan)

        def load(role: str, shares: Weights, device: torch.device) -> Callable[[Links], Server]:
            return partial(MpcServer, Shareholder(setting, role, shares, device, lanes.piece))

        def sample_bytes() -> int:
            return sum(links.total() for links in cost.inferring(setting, 1, prepared=False).links)

        return lanes.server(load, name, held, find_devices(self._devices), sample_bytes)

    def piece(self, plan: Plan) -> int:
        lanes = self._lanes(plan)
        return lanes.count * lanes.piece

    def rehearse(self, plan: Plan, samples: int, *, prepared: bool) -> Ledger:
        return self._lanes(plan).rehearse(
            partial(cost.inferring, self.setting(plan), prepared=prepared), samples, prepared=prepared
        )

    def rehearse_preparing(self, plan: Plan, samples: int) -> Ledger:
        return self._lanes(plan).rehearse(partial(cost.preparing, self.setting(plan)), samples, prepared=True)

    @by_plan
    def material(self, plan: Plan) -> dict[Place, dict[str, int]]:
        return self._lanes(plan).material(cost.material(self.setting(plan)))

    @by_plan
    def memory(self, plan: Plan, samples: int, *, prepared: bool = False) -> Memory:
        lanes = self._lanes(plan)
        return memory.predict(
            self.setting(plan), samples, len(lanes.assignments), lanes.count, prepared=prepared
        )

    def _deal_once(self, setting: Setting, weights: Weights) -> dict[str, Weights]:
        specs = setting.weight_specs
        if self.weights == "public":
            plain = {name: weights[name].to(ring).contiguous() for name, (_, ring) in specs.items()}
            held = [dict(plain) for _ in self.servers]
        else:
            held = self.protocol.deal(weights, specs)
        return {CLIENT: {}, **dict(zip(self.servers, held, strict=True))}

    @by_plan
    def _lanes(self, plan: Plan) -> Lanes:
        assignments, rotate = balanced_assignments(self.servers), self.rotate
        if rotate is None:
            limited = Network(**self._network).mbit < math.inf
            rotate = limited and len(assignments) * self._weight_bytes(plan) <= _ROTATED_BYTES
        assignments = assignments if rotate else assignments[:1]
        count = _round_up(self.lanes or 1, len(assignments))
        elements = _GPU_PIECE_ELEMENTS if self._gpu_sized else _PIECE_ELEMENTS
        worth = self._lane_worth(plan) if rotate and self.rotate is None else math.inf
        return Lanes(assignments, count, max(1, elements // plan.peak_size()), worth)

    def _lane_worth(self, plan: Plan) -> float:
        ledger = cost.inferring(self.setting(plan), 1, prepared=False)
        online, offline = ledger.links
        messages = ledger.total(offline=False).messages + ledger.total(offline=True).messages
        return Network(**self._network).seconds(max((online + offline).values())) / (
            messages * _MESSAGE_SECONDS
        )

    def _weight_bytes(self, plan: Plan) -> int:
        return sum(
            math.prod(shape) * ring.itemsize for shape, ring in self.setting(plan).weight_specs.values()
        )

    def _adder_for(self, elements: int) -> Adder:
        if self.adder != "auto":
            return Adder(self.adder)
        network = Network(**self._network)
        saved = _ROUNDS_SAVED * _ROUND_SECONDS + network.seconds(rounds=_ROUNDS_SAVED)
        spent = elements * (_ELEMENT_SECONDS + network.seconds(_ELEMENT_BYTES))
        return Adder.PREFIX if spent <= saved else Adder.RIPPLE


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
