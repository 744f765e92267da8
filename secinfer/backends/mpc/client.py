"""The side of whoever owns the weights, the inputs and the results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.base import Client, Material
from secinfer.backends.mpc.formats import choose_formats
from secinfer.backends.mpc.trio.party import reconstruct, share
from secinfer.net.links import Links
from secinfer.plan.program import Plan, Result


class MpcClient(Client):
    def __init__(self, plan: Plan, links: Links) -> None:
        self._links = links
        self._checked = plan.checked
        self._outputs = [plan.steps[output] for output in plan.outputs]
        formats = choose_formats(plan)
        self._input_rings = [format.ring for format in formats[: len(plan.inputs)]]

    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        samples = len(inputs[0])
        share(inputs, self._input_rings, self._links)
        sizes = [*(step.size for step in self._outputs), int(self._checked)]
        *opened, in_range = reconstruct((samples, sum(sizes)), self._links).split(sizes, dim=1)
        outputs = [
            ((x - step.low) & (1 << step.bits) - 1) + step.low
            for x, step in zip(opened, self._outputs, strict=True)
        ]
        return Result(outputs, torch.any(in_range & 1 == 0, dim=1))
