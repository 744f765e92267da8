"""A plan, and all the public choices with which the parties run it."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from secinfer.backends.mpc.formats import (
    KNOWERS,
    P0,
    P1,
    Form,
    Format,
    choose_formats,
    is_local,
    opened_bits,
    weight_specs,
)
from secinfer.backends.mpc.layers import Adder, Admit, KeyBitRescale, Layer, RescaleLayer, Sign, Table
from secinfer.backends.mpc.protocol import Protocol
from secinfer.crypto.generator import Generator
from secinfer.plan.program import Input, Lookup, Plan, Rescale

PREPARED_BATCH = 4
"""Prepared samples may be used in any grouping, so their circuits are all chosen as for this many."""


class Setting:
    """`adder_for` picks the circuit for a layer of so many elements."""

    def __init__(
        self, plan: Plan, protocol: Protocol, adder_for: Callable[[int], Adder], *, public_weights: bool
    ) -> None:
        self.plan, self.protocol, self.adder_for = plan, protocol, lru_cache(1024)(adder_for)
        self.public_weights = public_weights
        self.formats = choose_formats(
            plan, public_weights=public_weights, masked_summands=not protocol.verified
        )
        self.weight_specs = weight_specs(plan, self.formats)
        self.local = [is_local(step) for step in plan.steps]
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
        self._layers: dict[tuple[int, Adder], Layer] = {}

    def layer(self, at: int, batch: int) -> Layer:
        """For a step that is one script: an `Input`, a `Rescale`, a `Lookup` or a `NotNegative`."""
        step = self.plan.steps[at]
        key = at, self.adder_for(batch * self.plan.steps[step.sources[0] if step.sources else at].size)
        if key not in self._layers:
            self._layers[key] = self._describe(*key)
        return self._layers[key]

    def input_masks(self, seeds: Tensor, samples: int) -> list[Tensor]:
        """The dealers' share of each input, from the client's seeds: one in all, or one for each sample."""
        generators = [Generator(seed) for seed in seeds]
        rows = samples // len(generators)
        return [
            torch.cat([generator.uniform((rows, step.size), format.ring) for generator in generators])
            for step, format in zip(self.plan.inputs, self.input_formats, strict=True)
        ]

    def _describe(self, at: int, adder: Adder) -> Layer:
        step, wanted = self.plan.steps[at], self.formats[at]
        if isinstance(step, Input):
            return Admit(adder, self.input_formats[at], wanted, step.low, step.bits)
        source, form = self.plan.steps[step.sources[0]], self.formats[step.sources[0]].form
        if isinstance(step, Rescale):
            given = Format(form, opened_bits(step))
            fields = adder, given, wanted, step.shift, step.kept, step.width, step.rectify
            return KeyBitRescale(*fields, step.blur) if step.random else RescaleLayer(*fields)
        if isinstance(step, Lookup):
            functions = tuple(map(tuple, step.table.tolist()))
            return Table(adder, Format(form, source.bits), wanted, source.low, functions)
        return Sign(adder, Format(form, source.bits), wanted)
