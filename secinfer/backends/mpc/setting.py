"""A plan, and all the public choices with which the parties run it."""

from collections.abc import Callable

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import KNOWERS, P0, P1, Form, Format, choose_formats, weight_specs
from secinfer.backends.mpc.layers import Adder
from secinfer.backends.mpc.protocol import Protocol
from secinfer.crypto.generator import Generator
from secinfer.plan.program import Plan

PREPARED_BATCH = 4
"""Prepared samples may be used in any grouping, so their circuits are all chosen as for this many."""


class Setting:
    """`adder_for` picks the circuit for a layer of so many elements."""

    def __init__(
        self, plan: Plan, protocol: Protocol, adder_for: Callable[[int], Adder], *, public_weights: bool
    ) -> None:
        self.plan, self.protocol, self.adder_for = plan, protocol, adder_for
        self.public_weights = public_weights
        self.formats = choose_formats(
            plan, public_weights=public_weights, masked_summands=not protocol.verified
        )
        self.weight_specs = weight_specs(plan, self.formats)
        self.last_uses = plan.last_uses()
        self.dealers = protocol.primitives.dealers
        # Two parties hold each half of a MASKED share, so they can compare what the client gave them.
        self.input_formats = [
            Format(Form.MASKED, format.bits) if protocol.verified else format
            for format in self.formats[: len(plan.inputs)]
        ]
        self.checked = plan.checked or protocol.verified
        self.released_sizes = [*(plan.steps[output].size for output in plan.outputs), int(self.checked)]
        # Who sends the client the masked outputs, and who their masks.
        self.revealers = (KNOWERS, self.dealers) if protocol.verified else ((P1,), (P0,))

    def input_masks(self, seeds: Tensor, samples: int) -> list[Tensor]:
        """The dealers' share of each input, from the client's seeds: one in all, or one for each sample."""
        generators = [Generator(seed) for seed in seeds]
        rows = samples // len(generators)
        return [
            torch.cat([generator.uniform((rows, step.size), format.ring) for generator in generators])
            for step, format in zip(self.plan.inputs, self.input_formats, strict=True)
        ]
