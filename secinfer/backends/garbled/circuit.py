"""A circuit: a list of stages over numbered slots of labels, with their tweaks and places in the tables.

All of it is public, and cheap to make: a stage's weights and indices are laid out only when it is loaded. So
the planner learns what a choice costs by building it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeAlias, TypedDict, Unpack, cast

import torch
from torch import Tensor

from secinfer.backends.garbled import gadgets
from secinfer.backends.garbled.forms import NO_BASE, Form, Number
from secinfer.backends.garbled.program import Program
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.program import ResidueProgram
from secinfer.backends.garbled.work import Work
from secinfer.crypto.parameters import LABEL_BYTES, LABEL_DIGITS
from secinfer.errors import ResourceError
from secinfer.net.meter import END
from secinfer.ops.devices import CPU
from secinfer.ops.garbling import TABLE_TILE, GateCall, Labels
from secinfer.ops.ring import ring_for
from secinfer.plan.codec import LARGEST_SIZE
from secinfer.plan.program import Weights

_DIGITS_AN_AES_BLOCK = 8  # that take about as long

Slot: TypeAlias = int
Run: TypeAlias = Callable[..., Sequence[Tensor]]
"""From a `Side` and a stage's sources to its results."""


@dataclass(frozen=True)
class Value:
    """Secret integers, and the slots of their labels in each form that they have."""

    size: int
    number: Number
    wires: Slot | None = None
    digits: Slot | None = None
    planes: int = 0  # the digits are modulo 2^planes
    residues: Slot | None = None
    base: Base = NO_BASE


@dataclass(frozen=True, eq=False)
class Layer:
    """One program for every element."""

    program: Program | ResidueProgram
    elements: int
    index: Tensor | None
    first_tweak: int
    first_byte: int
    step: int = END  # of the plan

    @cached_property
    def tiles(self) -> int:
        return -(-self.elements // TABLE_TILE)

    @cached_property
    def tile_bytes(self) -> int:
        return self.program.rows * TABLE_TILE * LABEL_BYTES

    def table_shape(self, tiles: int) -> tuple[int, int, int, int]:
        return (tiles, self.program.rows, TABLE_TILE, 2)

    @cached_property
    def gives(self) -> Form:
        if isinstance(self.program, Program):
            return Form(self.program.planes, self.program.wires > 0)
        return Form(0, self.program.wires > 0, self.program.base)

    @property
    def work(self) -> dict[Work, int]:
        if isinstance(self.program, Program):
            each = self.program.work
        else:
            cost = self.program.cost
            each = {
                Work.RESIDUE_GARBLING: cost.garbler_digits + _DIGITS_AN_AES_BLOCK * cost.garbler_blocks,
                Work.RESIDUE_EVALUATION: cost.evaluator_digits + _DIGITS_AN_AES_BLOCK * cost.evaluator_blocks,
            }
        return {unit: count * self.tiles * TABLE_TILE for unit, count in each.items()}

    @property
    def aes_blocks(self) -> tuple[int, int]:
        """The garbler's and the evaluator's. The garbler hashes both labels where the evaluator has one."""
        if isinstance(self.program, Program):
            return 2 * self.elements * self.program.aes_blocks, self.elements * self.program.aes_blocks
        cost = self.program.cost
        return self.elements * cost.garbler_blocks, self.elements * cost.evaluator_blocks

    def empty_result(self, device: torch.device) -> Labels:
        (planes, wires, base), size = self.gives, self.elements
        return Labels(
            torch.empty(LABEL_DIGITS, size, dtype=ring_for(planes), device=device) if planes else None,
            torch.empty(self.program.wires, size, 2, dtype=torch.int64, device=device) if wires else None,
            torch.empty(base.digits, size, dtype=torch.uint8, device=device) if base.primes else None,
        )

    def call(self, round_keys: Tensor, table: Tensor, first: int = 0) -> GateCall:
        return GateCall(
            self.program.gates, round_keys, self.first_tweak, table, first, self.elements, self.index
        )


class Side(ABC):
    """What the garbler and the evaluator do differently. Only the garbler knows the biases."""

    @abstractmethod
    def run_layer(self, layer: Layer, source: Labels) -> Labels: ...

    @abstractmethod
    def add_bias(self, digits: Tensor, name: str) -> None: ...

    @abstractmethod
    def add_residue_bias(self, residues: Tensor, name: str, base: Base) -> None: ...

    @abstractmethod
    def bias_wires(self, name: str, size: int, bits: int) -> Tensor: ...


class Stage(NamedTuple):
    load: Callable[[Weights, torch.device], Run]
    result_bytes: Sequence[int]  # of each result
    work: Mapping[Work, int]
    loaded_bytes: int = 0


class Instruction(NamedTuple):
    stage: Stage
    sources: Sequence[Slot]
    results: range


class Sources(TypedDict, total=False):
    """What a program reads, named as in `Labels`."""

    digits: Slot | None
    wires: Slot | None
    residues: Slot | None


class Index(NamedTuple):
    """Makes the int32 [rows, elements] that say whose wires each element of a layer reads."""

    rows: int
    make: Callable[[Weights], Tensor]


def wire_bytes(size: int, bits: int) -> int:
    return size * bits * LABEL_BYTES


def digit_bytes(size: int, planes: int) -> int:
    return size * LABEL_DIGITS * ring_for(planes).itemsize


class Builder:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.instructions: list[Instruction] = []
        self.layers: list[Layer] = []
        self.checks: list[Value] = []  # wires that are all set if the sample is in range
        self.slot_bytes: list[int] = []
        self.work = Counter[Work]()
        self.table_bytes = self._tweaks = 0
        self.step = END  # the position in the plan that is being lowered
        self.starts: dict[int, int] = {}
        self.step_bytes = Counter[int]()

    def input(self, size: int, number: Number) -> Value:
        self.inputs.append(Value(size, number, wires=len(self.slot_bytes)))
        self.slot_bytes.append(wire_bytes(size, number.bits))
        return self.inputs[-1]

    def add(self, stage: Stage, *sources: Slot | None) -> range:
        present = [slot for slot in sources if slot is not None]
        assert len(present) == len(sources), "a value is converted to every form that is read"
        results = range(len(self.slot_bytes), len(self.slot_bytes) + len(stage.result_bytes))
        if self.step != next(reversed(self.starts.values()), None):
            self.starts[len(self.instructions)] = self.step
        self.instructions.append(Instruction(stage, present, results))
        self.slot_bytes += stage.result_bytes
        self.work.update({**stage.work, Work.STAGE: 1})
        return results

    def move(self, function: Callable[..., Tensor], result_bytes: int, *sources: Slot | None) -> Slot:
        """Both sides do the same to their labels, with no table."""
        work = {Work.MOVED_BYTE: result_bytes}
        stage = Stage(lambda *_: lambda _, *labels: [function(*labels)], [result_bytes], work)
        return self.add(stage, *sources)[0]

    def place(self, program: Program | ResidueProgram, elements: int) -> Layer:
        self.layers.append(layer := Layer(program, elements, None, self._tweaks, self.table_bytes, self.step))
        self._tweaks += program.rows
        self.table_bytes += layer.tiles * layer.tile_bytes
        self.step_bytes[self.step] += layer.tiles * layer.tile_bytes
        return layer

    def gates(
        self,
        program: Program | ResidueProgram,
        elements: int,
        number: Number,
        index: Index | None = None,
        *,
        checked: bool = False,
        **sources: Unpack[Sources],
    ) -> Value:
        """Run a program for every element.

        If `checked`, its last wire says that the element is in range. If its other wires hold several
        numbers, their bits take turns, and the result has all elements' first numbers first.
        """
        layer, stored = self.place(program, elements), program.wires - checked
        size, (planes, _, base) = elements * max(1, stored // number.bits), layer.gives
        gives = {
            "digits": (planes, digit_bytes(elements, planes)),
            "residues": (base.digits, elements * base.digits),
            "wires": (stored, wire_bytes(elements, stored)),
            "check": (checked, wire_bytes(elements, 1)),
        }
        result_bytes = {name: nbytes for name, (given, nbytes) in gives.items() if given}

        def load(weights: Weights, device: torch.device) -> Run:
            if size >= LARGEST_SIZE:
                raise ResourceError(f"A layer of {size:,} elements is too large. Use another realization.")
            loaded = replace(layer, index=index.make(weights).to(device)) if index else layer

            def run(side: Side, *labels: Tensor) -> list[Tensor]:
                digits, wires, residues = side.run_layer(
                    loaded, Labels(**dict(zip(sources, labels, strict=True)))
                )
                results = [digits, residues]
                if wires is not None and stored:
                    results.append((wires[:stored] if checked else wires).view(number.bits, size, 2))
                if wires is not None and checked:
                    results.append(wires[stored:].clone() if stored else wires)  # it is kept to the end
                return [result for result in results if result is not None]

            return run

        stage = Stage(load, [*result_bytes.values()], layer.work, 4 * index.rows * elements if index else 0)
        slots = dict(
            zip(result_bytes, self.add(stage, *cast(dict[str, Slot], sources).values()), strict=True)
        )
        if checked:
            self.checks.append(Value(elements, Number(1, signed=False), wires=slots.pop("check")))
        return Value(size, number, planes=planes, base=base, **slots)


class Circuit:
    """Its inputs and outputs are Boolean wires, whatever is between them."""

    def __init__(
        self, builder: Builder, outputs: Sequence[Value], in_range: Value | None, device: torch.device = CPU
    ) -> None:
        self.inputs, self.outputs, self.checked = builder.inputs, outputs, in_range is not None
        self.instructions, self.layers, self.device = builder.instructions, builder.layers, device
        ends = [*outputs, *([in_range] if in_range else [])]
        self.released = [x.wires for x in ends if x.wires is not None]
        assert len(self.released) == len(ends), "outputs are converted to wires"
        self.input_wires = sum(x.size * x.number.bits for x in self.inputs)
        self.output_wires = sum(x.size * x.number.bits for x in ends)
        self.fingerprint = builder.place(gadgets.fingerprint(), self.output_wires)
        self.table_bytes, self.work, self.slot_bytes = builder.table_bytes, builder.work, builder.slot_bytes
        self.starts = builder.starts  # the step of the plan, by the position of its first instruction
        self.step_bytes = builder.step_bytes  # of tables

    def steps(self) -> list[int]:
        """For each instruction, its step of the plan."""
        positions = range(len(self.instructions))
        return list(accumulate(positions, lambda step, at: self.starts.get(at, step), initial=END))[1:]

    def last_uses(self) -> list[list[Slot]]:
        """For each instruction, the slots that nothing needs once it has run."""
        last = {slot: at for at, i in enumerate(self.instructions) for slot in (*i.sources, *i.results)}
        finished: list[list[Slot]] = [[] for _ in self.instructions]
        for slot in last.keys() - self.released:
            finished[last[slot]].append(slot)
        return finished

    def loaded_bytes(self) -> int:
        """Of one side's weights and indices."""
        return sum(stage.loaded_bytes for stage, _, _ in self.instructions)

    def live_bytes(self) -> dict[int, int]:
        """The most that one side's labels take in each step of the plan."""
        live, peaks = sum(self.slot_bytes[: len(self.inputs)]), Counter[int]()
        for (stage, _, _), finished, at in zip(
            self.instructions, self.last_uses(), self.steps(), strict=True
        ):
            live += sum(stage.result_bytes)
            peaks[at] = max(peaks[at], live)
            live -= sum(self.slot_bytes[slot] for slot in finished)
        return peaks

    def working_bytes(self) -> int:
        """Roughly what one side needs beside the tables. Either part may need a copy on its way."""
        return 2 * (self.loaded_bytes() + max(self.live_bytes().values(), default=0))
