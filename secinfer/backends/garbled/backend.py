"""Garbling as a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias, get_args

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.garbled import cost, planner, rates, walk
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.crt import LEAST_ACCURACY
from secinfer.backends.garbled.lowering import lower
from secinfer.backends.garbled.parties import EVALUATOR, GarbledClient, GarbledServer
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.stretches import Choice, Kind, Layout, Stretch
from secinfer.backends.garbled.work import Work
from secinfer.backends.ledger import Ledger
from secinfer.backends.prediction import Memory, Place
from secinfer.crypto.parameters import LABEL_BYTES
from secinfer.errors import FormatError
from secinfer.net.links import Links
from secinfer.net.shaping import Network
from secinfer.ops.devices import CPU, find_devices, free_memory
from secinfer.plan.cache import by_plan
from secinfer.plan.program import Linear, Plan, Weights

Realization: TypeAlias = Literal["auto", "ring", "crt", "boolean"]
Objective: TypeAlias = Literal["online", "garbling", "size"]

CHOICE = "garbled choice"
"""The name under which each role is dealt the kind of every stretch."""

_PIECE_BYTES = 1 << 27  # of input and output labels
_MARGIN = 10  # percent, which is about what the measurement can tell apart


class Planned(NamedTuple):
    choice: Choice
    circuit: Circuit


@dataclass(frozen=True)
class Garbled(Backend):
    """One evaluator, which knows the weights, learns nothing of the input or the output, and cannot cheat.

    The client garbles a circuit for each sample, ahead of time with `prepare` or else during the call.

    Args:
        realization: The labels for sums and products: digits modulo 2^k ("ring"), residues ("crt") or bits
            ("boolean"). "auto" picks for each stretch of the plan.
        objective: What a choice minimises: the evaluator's time, the garbler's, or the tables' size.
        base: Your own primes for every stretch of residues, in place of ABLE's choice for each.
        accuracy: Below 1, the model's ReLUs use Dash's approximate sign gadget, which is right for that
            share of its base's range. The result then differs from `simulate`'s, and you own the error.
    """

    name: ClassVar[str] = "garbled"
    servers: ClassVar[tuple[str, ...]] = (EVALUATOR,)
    widest: ClassVar[int] = 63  # so that an output and the range bit come back in 1 KB

    realization: Realization = "auto"
    objective: Objective = "online"
    base: Sequence[int] | None = None
    accuracy: float = 1.0
    _device: str = field(default="cpu", repr=False, kw_only=True)
    # These two travel with the options, so that every host comes to the same choice.
    _rates: Sequence[int] = field(default=(), repr=False, kw_only=True)
    _byte_time: int = field(default=0, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name, choices in ("realization", Realization), ("objective", Objective):
            if (value := getattr(self, name)) not in get_args(choices):
                raise ValueError(
                    f"{name} must be {' or '.join(map(repr, get_args(choices)))}, not {value!r}."
                )
        if self.base is not None and self.realization not in ("auto", "crt"):
            raise ValueError(f"A base is for residues, which realization={self.realization!r} does not use.")
        if not (isinstance(self.accuracy, Real) and LEAST_ACCURACY <= float(self.accuracy) <= 1):
            raise ValueError(f"accuracy must be from {LEAST_ACCURACY} to 1, not {self.accuracy!r}.")
        if self.accuracy < 1 and self.realization != "crt":
            raise ValueError(
                "An accuracy below 1 is that of Dash's sign gadget, so it needs realization='crt'."
            )
        times = [self._byte_time, *self._rates]
        if len(self._rates) not in (0, len(Work)) or not all(type(t) is int and t >= 0 for t in times):
            raise ValueError("The measured rates are not those of this version of secinfer.")
        base = None if self.base is None else Base(self.base).primes
        vars(self).update(base=base, accuracy=float(self.accuracy), _rates=tuple(self._rates))

    def on(self, devices: Sequence[str]) -> Self:
        if len(devices) > 1:
            raise ValueError(f"The garbled backend runs on one device, not on {list(devices)}.")
        return replace(self, _device=devices[0], _rates=self._unit_times())

    def over(self, network: Network) -> Self:
        return replace(self, _byte_time=round(network.seconds(size=1) * rates.SECOND))

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        """The evaluator has no use for the biases."""
        factors = {step.weight: weights[step.weight] for step in plan.steps if isinstance(step, Linear)}
        choice = {CHOICE: self.choice(plan)}
        return {CLIENT: weights | choice, EVALUATOR: factors | choice}

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        return GarbledClient(walk.Network(self._dealt_circuit(plan, held), held), held, links)

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        return partial(GarbledServer, walk.Network(self._dealt_circuit(plan, held), held))

    def piece(self, plan: Plan) -> int:
        return max(1, _PIECE_BYTES // _sample_bytes(plan))

    def rehearse(self, plan: Plan, samples: int, *, prepared: bool) -> Ledger:
        return cost.inferring(plan, self.planned(plan).circuit, samples, prepared=prepared)

    def rehearse_preparing(self, plan: Plan, samples: int) -> Ledger:
        return cost.preparing(plan, self.planned(plan).circuit, samples)

    @by_plan
    def memory(self, plan: Plan, samples: int, *, prepared: bool = False) -> Memory:
        """Each side walks one sample at a time, whatever the batch."""
        return cost.memory(self.planned(plan).circuit, samples, prepared=prepared)

    def material(self, plan: Plan) -> dict[Place, dict[str, int]]:
        return cost.material(self.planned(plan).circuit)

    def device_memory(self) -> int | None:
        return free_memory(*find_devices(self._device))

    def layout(self, plan: Plan) -> Layout:
        return Layout(plan, None if self.base is None else Base(self.base), self.accuracy)

    @by_plan
    def planned(self, plan: Plan) -> Planned:
        """It follows from the public plan and these options alone."""
        layout = self.layout(plan)
        choice = planner.choose(layout, [*map(self._kinds, layout.stretches)], self._prices())
        return Planned(choice, lower(layout, choice))

    def choice(self, plan: Plan) -> Tensor:
        return torch.tensor(self.planned(plan).choice, dtype=torch.uint8)

    def circuit(self, plan: Plan, choice: Tensor | None, device: torch.device = CPU) -> Circuit:
        """Raises FormatError for a choice that these options could not have made."""
        layout = self.layout(plan)
        allowed = [*map(self._kinds, layout.stretches)]
        shaped = choice is not None and choice.dtype == torch.uint8 and choice.shape == (len(allowed),)
        kinds = choice.tolist() if choice is not None and shaped else []
        if not shaped or any(kind not in these for kind, these in zip(kinds, allowed, strict=True)):
            raise FormatError(f"The choice of labels is missing, or does not fit this plan and {self}.")
        return lower(layout, [*map(Kind, kinds)], device)

    def _dealt_circuit(self, plan: Plan, held: Weights) -> Circuit:
        return self.circuit(plan, held.get(CHOICE), *find_devices(self._device))

    def _kinds(self, stretch: Stretch) -> list[Kind]:
        """Those that a stretch may have. It keeps the first unless another is cheaper."""
        one_step = stretch.shift > 0 and self.base is None and self.accuracy == 1
        kinds = {
            "ring": [Kind.RING],
            "boolean": [Kind.BOOLEAN],
            "crt": [*[Kind.ONE_STEP] * one_step, Kind.PRIMES],
        }
        return kinds.get(self.realization, [kind for these in kinds.values() for kind in these])

    def _unit_times(self) -> Sequence[int]:
        if self._rates or self.objective == "size" or self.realization in ("ring", "boolean"):
            return self._rates
        return rates.measured().evaluator if self.objective == "online" else rates.measured().garbler

    def _prices(self) -> planner.Prices:
        if not (times := self._unit_times()):
            return planner.Prices({}, table_byte=1)
        return planner.Prices(dict(zip(Work, times, strict=True)), self._byte_time, _MARGIN)


def _sample_bytes(plan: Plan) -> int:
    """What the client keeps for a sample: some three labels or hashes for each input and output wire."""
    ends = (*plan.inputs, *(plan.steps[output] for output in plan.outputs))
    return 3 * LABEL_BYTES * sum(step.bits * step.size for step in ends) + 4096
