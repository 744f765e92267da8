"""A plan as layers of gates, each with its own tweaks and place in the tables. All of it is public."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.backends.garbled import gadgets
from secinfer.backends.garbled.forms import Form, choose_forms, decomposed_bits, is_linear, reads_digits
from secinfer.backends.garbled.gadgets import WIRES, Number
from secinfer.backends.garbled.program import Program
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS
from secinfer.ops.devices import CPU
from secinfer.ops.garbling import TABLE_TILE, GateCall, Labels
from secinfer.ops.ring import ring_for
from secinfer.plan.program import Argmax, Input, Max, Plan, Rescale, Step

_MOST_WAYS = 16  # that one element folds; more go through a tree of layers


@dataclass(frozen=True, eq=False)
class Layer:
    program: Program
    elements: int
    index: Tensor | None
    first_tweak: int
    first_byte: int

    @property
    def tiles(self) -> int:
        return -(-self.elements // TABLE_TILE)

    @property
    def tile_bytes(self) -> int:
        return self.program.rows * TABLE_TILE * LABEL_BYTES

    def table_shape(self, tiles: int) -> tuple[int, int, int, int]:
        return (tiles, self.program.rows, TABLE_TILE, 2)

    def empty_result(self, device: torch.device) -> Labels:
        planes, wires = self.program.planes, self.program.wires
        return Labels(
            torch.empty(LABEL_DIGITS, self.elements, dtype=ring_for(planes), device=device)
            if planes
            else None,
            torch.empty(wires, self.elements, 2, dtype=torch.int64, device=device) if wires else None,
        )

    def call(self, round_keys: Tensor, table: Tensor, first: int = 0) -> GateCall:
        return GateCall(
            self.program.gates, round_keys, self.first_tweak, table, first, self.elements, self.index
        )


class Circuit:
    """In each chain of layers, one reads what the one before it gave."""

    def __init__(self, plan: Plan, device: torch.device = CPU) -> None:
        self.plan, self.device, self.forms = plan, device, choose_forms(plan)
        self.outputs = [plan.steps[output] for output in plan.outputs]
        self.table_bytes = self._tweaks = 0
        self.steps = [self._chain(step, form) for step, form in zip(plan.steps, self.forms, strict=True)]
        self.releases = [self._to_wires(step) for step in self.outputs]
        self.verdict = self._verdict() if plan.checked else []
        self.input_wires = sum(step.bits * step.size for step in plan.inputs)
        self.output_wires = sum(step.bits * step.size for step in self.outputs) + plan.checked
        self.fingerprint = self._place(gadgets.fingerprint(), self.output_wires)

    def _place(self, program: Program, elements: int, index: Tensor | None = None) -> Layer:
        index = None if index is None else index.to(self.device)
        layer = Layer(program, elements, index, self._tweaks, self.table_bytes)
        self._tweaks += program.rows
        self.table_bytes += layer.tiles * layer.tile_bytes
        return layer

    def _chain(self, step: Step, form: Form) -> list[Layer]:
        match step:
            case Input() if form.planes:
                return [self._place(gadgets.compose(_number(step), form), step.size)]
            case Rescale():
                source = self.plan.steps[step.sources[0]]
                wires = None if reads_digits(step, source) else _number(source)
                program = gadgets.rescale(
                    wires, decomposed_bits(step), step.shift, step.kept, step.rectify, form
                )
                return [self._place(program, step.size)]
            case Max() | Argmax():
                return self._tournament(step, form)
        return []

    def _to_wires(self, step: Step) -> list[Layer]:
        return [self._place(gadgets.decompose(step.bits), step.size)] if is_linear(step) else []

    def _tournament(self, step: Max | Argmax, form: Form) -> list[Layer]:
        source = self.plan.steps[step.sources[0]]
        layers, number = self._to_wires(source), _number(source)
        attach = label_bits = step.bits if isinstance(step, Argmax) else 0
        for index in _tree(step.index):
            ways, elements = index.shape
            if attach and isinstance(step, Argmax):
                index = torch.cat([index, _grouped(step.labels)])
            gives, keep = (form, label_bits) if elements == step.size else (WIRES, 0)
            layers.append(self._place(gadgets.largest(number, ways, gives, attach, keep), elements, index))
            number, attach = Number(number.bits + attach, number.signed), 0
        return layers

    def _verdict(self) -> list[Layer]:
        """From a wire for each checked value to the one that says all were in range."""
        checks = sum(step.size for step in self.plan.steps if isinstance(step, Rescale) and step.checked)
        levels = _tree(torch.arange(checks, dtype=torch.int32)[:, None])
        return [self._place(gadgets.conjunction(len(index)), index.shape[1], index) for index in levels]


def _number(step: Step) -> Number:
    return Number(step.bits, step.signed)


def _tree(index: Tensor) -> Iterator[Tensor]:
    """The index of each level of a fold over this index's rows."""
    size = index.shape[1]
    yield (index := _grouped(index))
    while index.shape[1] > size:
        yield (index := _grouped(torch.arange(index.shape[1], dtype=torch.int32).view(-1, size)))


def _grouped(index: Tensor) -> Tensor:
    """[ways, size] as [few ways, groups x size]. The last way fills any gap: max and AND allow repeats."""
    groups = -(-len(index) // _MOST_WAYS)
    ways = -(-len(index) // groups)
    return index[torch.arange(ways * groups).clamp(max=len(index) - 1)].view(ways, -1)
