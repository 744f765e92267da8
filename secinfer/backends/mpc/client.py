"""The side of whoever owns the inputs and the results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.base import Client, Material
from secinfer.backends.mpc.formats import P1, P2, Form
from secinfer.backends.mpc.setting import Setting
from secinfer.crypto.generator import fresh_seed
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.net.meter import END
from secinfer.plan.program import Result


class MpcClient(Client):
    def __init__(self, setting: Setting, links: Links) -> None:
        self._setting, self._links, self._servers = setting, links, setting.protocol.servers

    def prepare(self, samples: int) -> list[Material]:
        return [{"seed": seed.clone()} for seed in self._send_seeds(samples)]

    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        setting, samples = self._setting, len(inputs[0])
        seeds = torch.stack([material["seed"] for material in prepared]) if prepared else self._send_seeds(1)
        masks = setting.input_masks(seeds, samples)
        for at, (secret, mask, format) in enumerate(zip(inputs, masks, setting.input_formats, strict=True)):
            self._links.enter(at)
            x = secret.to(format.ring).contiguous()
            first = x + mask
            second = x - mask if format.form is Form.FACTOR else first
            self._links.exchange({self._servers[P1]: first, self._servers[P2]: second}, {})

        self._links.enter(END)
        known, mask = (self._hear(parties, samples) for parties in setting.revealers)
        *opened, in_range = (known - mask).split(setting.released_sizes, dim=1)
        steps = [setting.plan.steps[output] for output in setting.plan.outputs]
        outputs = [
            ((x - step.low) & (1 << step.bits) - 1) + step.low for x, step in zip(opened, steps, strict=True)
        ]
        return Result(outputs, torch.any(in_range & 1 == 0, dim=1))

    def _send_seeds(self, count: int) -> Tensor:
        """The dealers' shares of the inputs are just masks, so they get seeds."""
        seeds = torch.stack([fresh_seed() for _ in range(count)])
        self._links.exchange(
            {self._servers[party]: seeds for party in self._setting.dealers}, {}, offline=True
        )
        return seeds

    def _hear(self, parties: Sequence[int], samples: int) -> Tensor:
        """What all these servers say."""
        names, shape = (
            [self._servers[party] for party in parties],
            (samples, sum(self._setting.released_sizes)),
        )
        first, *copies = (self._links.receive(name, shape, torch.int64) for name in names)
        if not all(torch.equal(first, copy) for copy in copies):
            raise ProtocolAbort(f"{' and '.join(names)} sent different outputs, so one of them is at fault")
        return first
