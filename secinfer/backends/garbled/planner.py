"""Chooses each stretch's kind of label, by building and pricing it and its neighbours each way."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from secinfer.backends.garbled import shift_add
from secinfer.backends.garbled.circuit import Builder, Value
from secinfer.backends.garbled.forms import number_of
from secinfer.backends.garbled.lowering import lower_step
from secinfer.backends.garbled.stretches import Choice, Kind, Layout, Stretch
from secinfer.backends.garbled.work import Work
from secinfer.crypto.parameters import LABEL_BYTES
from secinfer.plan.program import Linear

_MOST_SWEEPS = 4


@dataclass(frozen=True)
class Prices:
    """In whole numbers, so that every host comes to the same choice."""

    work: Mapping[Work, int]
    table_byte: int
    margin: int = 0  # by how many percent another kind must win, where prices come from a measurement

    def of(self, work: Mapping[Work, int], table_bytes: int) -> int:
        return table_bytes * self.table_byte + sum(n * self.work.get(unit, 0) for unit, n in work.items())


def build_step(layout: Layout, choice: Choice, at: int) -> Builder:
    """One step by itself, with its conversions, on stand-ins for its sources."""
    builder, steps, sources = Builder(), layout.plan.steps, []
    for source in steps[at].sources:
        form = layout.read_in(at, source, choice)
        sources.append(Value(steps[source].size, number_of(steps[source]), 0, 0, form.planes, 0, form.base))
    lower_step(builder, layout, choice, at, sources)
    return builder


def choose(layout: Layout, allowed: Sequence[Sequence[Kind]], prices: Prices) -> Choice:
    """Each stretch starts with the first kind that it is allowed, and changes while that lowers the price.

    Stretches meet only in the conversions at their neighbours, so one or two sweeps settle it.
    """
    choice = [kinds[0] for kinds in allowed]

    def price(stretch: Stretch, trial: Choice, limit: float) -> int:
        """Or anything above the limit, as soon as that is certain."""
        total = 0
        for at in (*stretch.steps, *stretch.neighbours):
            if (least := total + _floor(layout, trial, at, prices)) > limit:
                return least
            builder = build_step(layout, trial, at)
            total += prices.of(builder.work, builder.table_bytes)
        return total

    for _ in range(_MOST_SWEEPS):
        before = choice
        for at, (stretch, kinds) in enumerate(zip(layout.stretches, allowed, strict=True)):
            if len(kinds) > 1:
                limit = price(stretch, choice, math.inf) * (100 - prices.margin) // 100
                for kind in kinds:
                    trial = [*choice[:at], kind, *choice[at + 1 :]]
                    if trial != choice and (offer := price(stretch, trial, limit)) < limit:
                        choice, limit = trial, offer
        if choice == before:
            break
    return choice


def _floor(layout: Layout, choice: Choice, at: int, prices: Prices) -> int:
    """A Boolean linear layer is slow to trace and seldom wins, so a bound rules it out first."""
    step = layout.plan.steps[at]
    if not (isinstance(step, Linear) and layout.made_in(at, choice).wires):
        return 0
    gates = shift_add.fewest_and_gates(step, number_of(layout.plan.steps[step.sources[0]]))
    return prices.of({Work.AND_GATE: gates}, 2 * LABEL_BYTES * gates)
