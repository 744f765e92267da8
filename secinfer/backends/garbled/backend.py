"""Garbling as a backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

from secinfer.backends.base import CLIENT, Backend, Client, Server
from secinfer.backends.garbled.circuit import Circuit
from secinfer.backends.garbled.forms import choose_forms
from secinfer.backends.garbled.parties import EVALUATOR, GarbledClient, GarbledServer
from secinfer.backends.garbled.tables import STREAM_BYTES
from secinfer.backends.garbled.walk import Network
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS
from secinfer.net.links import Links
from secinfer.ops.devices import find_devices, free_memory
from secinfer.plan.program import Linear, Plan, Weights

_PIECE_BYTES = 1 << 27  # of input and output labels


@dataclass(frozen=True)
class Garbled(Backend):
    """One evaluator, which knows the weights, learns nothing of the input or the output, and cannot cheat.

    The client garbles a circuit for each sample, ahead of time with `prepare` or else during the call.
    """

    name: ClassVar[str] = "garbled"
    servers: ClassVar[tuple[str, ...]] = (EVALUATOR,)
    widest: ClassVar[int] = 63  # so that an output and the range bit come back in 1 KB

    _device: str = field(default="cpu", repr=False, kw_only=True)

    def on(self, devices: Sequence[str]) -> Self:
        if len(devices) > 1:
            raise ValueError(f"The garbled backend runs on one device, not on {list(devices)}.")
        return replace(self, _device=devices[0])

    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        """The evaluator has no use for the biases."""
        factors = {step.weight: weights[step.weight] for step in plan.steps if isinstance(step, Linear)}
        return {CLIENT: weights, EVALUATOR: factors}

    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        return GarbledClient(Circuit(plan, *find_devices(self._device)), held, links)

    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        return partial(GarbledServer, Network(Circuit(plan, *find_devices(self._device)), held))

    def piece(self, plan: Plan) -> int:
        return max(1, _PIECE_BYTES // _sample_bytes(plan))

    def memory(self, plan: Plan, samples: int) -> int:
        sizes, weights = [], 0
        for step, form in zip(plan.steps, choose_forms(plan), strict=True):
            digits = LABEL_DIGITS * form.ring.itemsize if form.planes else 0
            sizes.append(step.size * (digits + LABEL_BYTES * (step.bits if form.wires else 0)))
            weights += sum(map(math.prod, step.weight_shapes().values())) * form.ring.itemsize
        live = peak = 0
        for size, finished in zip(sizes, plan.last_uses(), strict=True):
            live += size
            peak = max(peak, live + size)  # a step may need a second tensor on its way
            live -= sum(sizes[at] for at in finished)
        # Each side walks one sample at a time, whatever the batch.
        return 2 * (weights + peak) + STREAM_BYTES + samples * _sample_bytes(plan)

    def prepared_bytes(self, plan: Plan) -> dict[str, int]:
        return {EVALUATOR: Circuit(plan).table_bytes, CLIENT: _sample_bytes(plan)}

    def device_memory(self) -> int | None:
        return free_memory(*find_devices(self._device))


def _sample_bytes(plan: Plan) -> int:
    """What the client keeps for a sample: some three labels or hashes for each input and output wire."""
    ends = (*plan.inputs, *(plan.steps[output] for output in plan.outputs))
    return 3 * LABEL_BYTES * sum(step.bits * step.size for step in ends) + 4096
