"""A plan's public layout on this backend: each value's ring, and each step's gadgets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from secinfer.backends.pieces import even_pieces
from secinfer.backends.tabula import linear
from secinfer.backends.tabula.gadgets.base import Gadget
from secinfer.backends.tabula.gadgets.lookup import CompactLookup, Lookup
from secinfer.backends.tabula.gadgets.products import Multiply, Select
from secinfer.backends.tabula.gadgets.window import Window, knockout
from secinfer.crypto.parameters import DIGEST_BITS
from secinfer.net.meter import END
from secinfer.ops.ring import ring_for
from secinfer.ops.tables import Reading
from secinfer.plan import program
from secinfer.plan.program import Plan

_LONGEST_VALUE_TABLE = 20
_PIECE_BYTES = 1 << 28


@dataclass(frozen=True)
class Tables:
    """The most bits of index that each kind of table may have."""

    sign: int  # a longer comparison goes in digits
    full: int  # a longer lookup is compact
    value: int  # a longer ReLU takes only its sign from a table


class Circuit:
    def __init__(self, plan: Plan, tables: Tables) -> None:
        self.plan, self._tables, self.last_uses = plan, tables, plan.last_uses()
        self.widths = _widths(plan)
        self.rings = [ring_for(width) for width in self.widths]
        self.layers = {
            at: linear.Layer.of(step, self.widths[at])
            for at, step in enumerate(plan.steps)
            if isinstance(step, program.Linear)
        }
        self.of_step = [
            self._gadgets(step, width) for step, width in zip(plan.steps, self.widths, strict=True)
        ]
        self.of_check = _check_gadgets(plan) if plan.checked else []
        owners = [*enumerate(self.of_step), (END, self.of_check)]
        self.step_of = {gadget: at for at, own in owners for gadget in with_inner(own)}
        self.gadgets = list(self.step_of)

    def layer_bytes(self, at: int) -> tuple[int, int]:
        """Of one sample's mask for a linear layer, and of one party's share."""
        geometry, word = self.layers[at].geometry, self.rings[at].itemsize
        return geometry.in_size * word, geometry.out_size * word

    @cached_property
    def streamed_bytes(self) -> int:
        """About what a party holds for each sample of a piece that was not prepared."""
        tables = max((gadget.size * gadget.element_bytes for gadget in self.gadgets), default=0)
        residues = sum(8 * step.size for step in self.plan.steps if isinstance(step, program.Rescale))
        layers = sum(sum(self.layer_bytes(at)) for at in self.layers)
        return 3 * layers + residues + 2 * tables + 64 * self.plan.peak_size()

    @property
    def piece(self) -> int:
        return max(1, _PIECE_BYTES // max(1, self.streamed_bytes))

    def pieces(self, samples: int) -> list[int]:
        return even_pieces(samples, self.piece)

    def _gadgets(self, step: program.Step, width: int) -> list[Gadget]:
        sources = [self.plan.steps[source] for source in step.sources]
        match step:
            case program.Rescale():
                return [self._rescale(step, width)]
            case program.NotNegative():
                return [Window(step.size, Reading.NOT_NEGATIVE, sources[0].bits, width, self._tables.sign)]
            case program.Lookup():
                return [self._lookup(sources[0].size, step.table.roll(sources[0].low, 1), width)]
            case program.Product():
                return [Multiply(step.size, width)]
            case program.MatrixProduct():
                return [Multiply(step.matrices, width, step.rows, step.depth, step.columns)]
            case program.Max():
                return self._maxima(step.index, sources[0].bits, width)
            case program.Argmax():
                bits = step.bits  # a label rides below its value, so that one maximum finds both
                label = Window(step.size, Reading.VALUE, bits, width, self._tables.sign)
                return [*self._maxima(step.index, sources[0].bits + bits, bits), label]
        return []

    def _rescale(self, step: program.Rescale, width: int) -> Gadget:
        if step.shift and not step.random:
            raise ValueError(f"The tabula backend rounds at random, and the plan at {step.where} does not.")
        checked_bits = step.width - step.shift if step.checked else 0
        if step.rectify and not step.blur and step.kept <= min(self._tables.value, _LONGEST_VALUE_TABLE):
            functions = _relu_and_identity(step.kept)[: 1 + step.checked]
            return self._lookup(step.size, functions, width, step.shift, checked_bits)
        reading = Reading.RECTIFIED if step.rectify else Reading.VALUE
        return Window(
            step.size, reading, step.kept, width, self._tables.sign, step.shift, step.blur, checked_bits
        )

    def _lookup(
        self, size: int, functions: Tensor, width: int, shift: int = 0, checked_bits: int = 0
    ) -> Lookup:
        kind = Lookup if functions.shape[1] <= 1 << self._tables.full else CompactLookup
        return kind(size, functions, width, shift, checked_bits)

    def _maxima(self, index: Tensor, bits: int, width: int) -> list[Gadget]:
        """max(a, b) = b + ReLU(a - b), where the next round needs its differences in full."""
        rounds, size = knockout(len(index)), index.shape[1]
        widths = [max(width, bits + 1)] * (len(rounds) - 1) + [width]
        return [
            Window(pairs * size, Reading.RECTIFIED, bits + 1, own, self._tables.sign)
            for pairs, own in zip(rounds, widths, strict=False)
        ]


def with_inner(gadgets: Iterable[Gadget]) -> Iterator[Gadget]:
    """In the order that they draw their material."""
    for gadget in gadgets:
        yield gadget
        yield from with_inner(gadget.inner())


def _widths(plan: Plan) -> list[int]:
    """Each value is shared modulo 2^width: as many bits as any later step needs, and no more."""
    widths = [1] * len(plan.steps)
    for at in plan.outputs:
        widths[at] = plan.steps[at].bits
    for at, step in reversed(list(enumerate(plan.steps))):
        for source in step.sources:
            bits, needed = plan.steps[source].bits, widths[at]
            match step:
                case program.Rescale():
                    needed = step.width
                case program.NotNegative() | program.Lookup():
                    needed = bits
                case program.Max():
                    needed = max(needed, bits + 1)
                case program.Argmax():
                    needed = bits + 1
            widths[source] = max(widths[source], needed)
    return widths


def _check_gadgets(plan: Plan) -> list[Gadget]:
    """Which bytes of the two digests are equal, whether all are, and the outputs times that bit."""
    count, outputs = DIGEST_BITS // 8, [plan.steps[at] for at in plan.outputs]
    return [
        Lookup(count, (torch.arange(256)[None] == 0).long(), count.bit_length()),
        Lookup(1, (torch.arange(2 * count)[None] == count).long(), 1),
        Select(1, max(step.bits for step in outputs), sum(step.size for step in outputs)),
    ]


@cache
def _relu_and_identity(bits: int) -> Tensor:
    values = torch.arange(-(1 << bits - 1), 1 << bits - 1).roll(1 << bits - 1)
    return torch.stack([values.clamp_min(0), values])
