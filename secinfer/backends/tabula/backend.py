"""Tabula as a backend."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import ClassVar, Literal, Self

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.ledger import Ledger
from secinfer.backends.prediction import Memory, Place
from secinfer.backends.tabula import cost, linear, memory
from secinfer.backends.tabula.circuit import Circuit, Tables
from secinfer.backends.tabula.dealer import (
    DEALER,
    Dealer,
    DealtToClient,
    DealtToServer,
    load_layers,
    mask_weights,
)
from secinfer.backends.tabula.parties import TabulaClient, TabulaServer
from secinfer.backends.tabula.supply import SERVER, Joint, Supply
from secinfer.backends.tabula.walk import Model
from secinfer.net.links import Links
from secinfer.net.shaping import Network
from secinfer.ops.devices import find_devices
from secinfer.plan.cache import by_plan
from secinfer.plan.program import LONGEST_INDEX, Plan, Rescale, ShortIndex, Step, Weights

_INDEX_BITS = range(2, 31)
_FULL_BITS = 8  # the paper's width. A table of words with a longer index costs far more than it saves
_VALUE_BITS = 16


@dataclass(frozen=True)
class Tabula(Backend):
    """A client with the input and a server with the weights, each hidden from the other if both are curious.

    Args:
        packing: How linear layers go into ciphertexts: "gala", "coefficient", or "auto" for the cheaper.
        bits: The most bits in a ReLU's table index, and the caller then owns the error. By default, the
            fewest that meet the tolerance.
        table: "sign" takes only a ReLU's sign from its table, and keeps the value at full precision.
            "value" takes the value from it, as the paper does with `bits=8`.
        preprocessing: "dealer" adds a third party, which both must trust, to speed up experiments.
    """

    name: ClassVar[str] = "tabula"
    widest: ClassVar[int] = linear.WIDEST - 1  # one goes to a comparison's sign
    cheap_bits: ClassVar[int] = 30  # a wider layer's ciphertexts need another prime
    busy_client: ClassVar[bool] = True
    direct_bits: ClassVar[int] = LONGEST_INDEX

    packing: linear.Packing = "auto"
    bits: int | None = None
    table: Literal["sign", "value"] = "sign"
    preprocessing: Literal["joint", "dealer"] = "joint"
    _device: str = field(default="cpu", repr=False, kw_only=True)
    _network: dict[str, float] | None = field(default=None, repr=False, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        choices = {
            "packing": linear.PACKINGS,
            "table": ("sign", "value"),
            "preprocessing": ("joint", "dealer"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
        if self.bits is not None and not (isinstance(self.bits, int) and self.bits in _INDEX_BITS):
            raise ValueError(f"bits must be a whole number from 2 to {_INDEX_BITS[-1]}, not {self.bits!r}.")

    @property
    def servers(self) -> tuple[str, ...]:
        return (SERVER, DEALER) if self.preprocessing == "dealer" else (SERVER,)

    @property
    def rounds_at_random(self) -> bool:
        return True

    @property
    def short_index(self) -> ShortIndex:
        return ShortIndex(self.bits, keeps_value=self.table == "sign")

    def on(self, devices: Sequence[str]) -> Self:
        if len(devices) > 1:
            raise ValueError(f"The tabula backend runs on one device, not on {list(devices)}.")
        return replace(self, _device=devices[0])

    def over(self, network: Network) -> Self:
        return replace(self, _network=asdict(network))

    def circuit(self, plan: Plan) -> Circuit:
        value = (self.bits or _VALUE_BITS) if self.table == "value" else 0
        full = max(_FULL_BITS, value if self.bits else 0)
        return _circuit(plan, Tables(max(LONGEST_INDEX, self.bits or 0), full, value))

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        if self.preprocessing == "dealer":
            return {SERVER: weights, **mask_weights(self.circuit(plan), weights)}
        self._schedule(plan, 1)  # a layer may be too wide
        return {SERVER: weights, CLIENT: {}}

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        circuit = self.circuit(plan)
        return TabulaClient(circuit, links, self._supply(circuit, held, links))

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        circuit = self.circuit(plan)
        if name == DEALER:
            return partial(Dealer, circuit, load_layers(circuit, held))
        model = Model(circuit, held, *find_devices(self._device))
        return lambda links: TabulaServer(circuit, links, self._supply(circuit, held, links), model)

    def unsteady_steps(self, plan: Plan) -> set[int]:
        """SEAL may rotate ciphertexts that depend on the weights."""
        rotates = self.preprocessing == "joint" and self.packing != "coefficient"
        return set(self.circuit(plan).layers) if rotates else set()

    def piece(self, plan: Plan) -> int:
        return self.circuit(plan).piece

    def rehearse(self, plan: Plan, samples: int, *, prepared: bool) -> Ledger:
        ledger = Ledger((CLIENT, *self.servers)) if prepared else self._supplying(plan, samples)
        cost.online(ledger, self.circuit(plan), samples)
        return ledger

    def rehearse_preparing(self, plan: Plan, samples: int) -> Ledger:
        ledger, supplying = Ledger((CLIENT, *self.servers)), cache(partial(self._supplying, plan))
        for size, pieces in groupby(self.circuit(plan).pieces(samples)):
            ledger.then(supplying(size), len(list(pieces)))
        return ledger

    @by_plan
    def memory(self, plan: Plan, samples: int, *, prepared: bool = False) -> Memory:
        schedule = self._schedule(plan, samples) if self.preprocessing == "joint" else None
        return memory.predict(self.circuit(plan), samples, schedule)

    def material(self, plan: Plan) -> dict[Place, dict[str, int]]:
        return cost.material(self.circuit(plan))

    def advice(self, plan: Plan, fits: Callable[[Backend, Plan], bool]) -> str:
        relus = (step.kept - step.blur for step in plan.steps if isinstance(step, Rescale) and step.rectify)
        longest = min(max(relus, default=0), self.bits or _VALUE_BITS)
        for bits in reversed(range(_INDEX_BITS[0], longest)):
            steps = tuple(self._shortened(step, bits) for step in plan.steps)
            if fits(replace(self, bits=bits), replace(plan, steps=steps)):
                return f"Its tables have indices of {longest} bits, and with bits={bits} it would fit. "
        return ""

    @by_plan
    def _schedule(self, plan: Plan, samples: int) -> linear.Schedule:
        return linear.Schedule.of([*self.circuit(plan).layers.values()], samples, self.packing, self._links())

    def _supplying(self, plan: Plan, samples: int) -> Ledger:
        ledger = Ledger((CLIENT, *self.servers))
        if self.preprocessing == "joint":
            cost.joint(ledger, self.circuit(plan), samples, self._schedule(plan, samples))
        else:
            cost.dealt(ledger, self.circuit(plan), samples)
        return ledger

    def _shortened(self, step: Step, bits: int) -> Step:
        """About what the step would be, had it been compiled for that many bits of index."""
        if not (isinstance(step, Rescale) and step.rectify and step.kept - step.blur > bits):
            return step
        if self.table == "value":
            return replace(step, shift=step.shift + step.kept - bits, bits=bits - 1, random=True)
        return replace(step, blur=step.kept - bits, bits=step.kept + 1, signed=True)

    def _links(self) -> Network | None:
        return Network(**self._network) if self._network else None

    def _supply(self, circuit: Circuit, held: Weights, links: Links) -> Supply:
        if self.preprocessing == "joint":
            return Joint(circuit, links, held, self.packing, self._links())
        return DealtToServer(circuit, links) if links.name == SERVER else DealtToClient(circuit, links, held)


_circuit = lru_cache(maxsize=8)(Circuit)  # each call asks for its memory and its pieces
