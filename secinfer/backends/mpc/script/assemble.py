"""Turns what one party does in one round into a program for the stage kernel."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from secinfer.backends.mpc.script.timetable import Place, Timetable
from secinfer.backends.mpc.script.values import Value
from secinfer.ops.stage import DIGEST_OUTPUT, INSTRUCTION_FIELDS, Opcode


@dataclass(frozen=True)
class Stage:
    """Buffers are named by a `Route`, ("argument", slot), ("result", slot) or "digest"."""

    code: Tensor
    inputs: list[Hashable]
    outputs: list[Hashable]
    output_kinds: list[int]


class Assembler:
    """`seeds` lists the groups whose seeds the party holds, in the order of its round keys."""

    def __init__(self, timetable: Timetable, party: int, now: int, seeds: Sequence[tuple[int, ...]]) -> None:
        script = timetable.script
        self._word_bits = script.word_bits
        self._layouts = timetable.layouts
        self._timetable, self._due = timetable, timetable.due[party, now]
        self._party, self._seeds = party, seeds
        self._code: list[list[int]] = []
        self._inputs: list[Hashable] = []
        self._outputs: dict[Hashable, int] = {}
        self._registers: dict[Value, int] = {}
        self._free: dict[int, list[int]] = defaultdict(list)
        self._rows_used = 0

        # Where each value goes besides a register: to a place in a buffer of rows, or to a result.
        self._exits: dict[Value, list[tuple[int, Place | None]]] = defaultdict(list)
        for route, layout in self._layouts.items():
            if (route.round, route.sender) == (now, party):
                for value, place in layout.places.items():
                    self._exits[value.operands[0] if value.message else value].append(
                        (len(self._outputs), place)
                    )
                self._outputs[route] = layout.rows
        for slot, (words, ring_bits) in enumerate(script.results):
            if party in words and words[party].ready[party] == now:
                self._exits[words[party]].append((len(self._outputs), None))
                self._outputs["result", slot] = -ring_bits
        if any(value.opcode is Opcode.DIGEST for value in self._due):
            self._outputs["digest"] = DIGEST_OUTPUT

    def assemble(self) -> Stage | None:
        if not self._outputs:
            return None
        order = sorted(self._due | self._exits.keys(), key=lambda value: value.position)
        operands = {v: v.operands_at(self._party) if v in self._due else () for v in order}
        last_use = {operand: value for value in order for operand in (value, *operands[value])}
        for value in order:
            if value in self._due:
                self._compute(value, operands[value], last_use)
            for buffer, place in self._exits.get(value, ()):
                self._write(value, buffer, place)
            if last_use[value] is value:
                self._release(value)
        code = np.array(self._code, dtype=np.uint32)
        code[np.isin(code[:, 0], (Opcode.STORE, Opcode.WRITE)), 2] += len(self._inputs)
        program = torch.from_numpy(code.view(np.int32))
        return Stage(program, self._inputs, list(self._outputs), list(self._outputs.values()))

    def _compute(self, value: Value, operands: Sequence[Value], last_use: Mapping[Value, Value]) -> None:
        sources = [self._fetch(operand) for operand in operands]
        if value.opcode is Opcode.DIGEST:
            bits, draw, *pair = value.constants
            self._emit(
                Opcode.DIGEST, self._packed(operands[0], bits), self._seeds.index(tuple(pair)), bits, draw
            )
        # A result may overwrite an operand of its own kind, which keeps the registers in cache.
        for operand in dict.fromkeys(operands):
            if last_use[operand] is value:
                self._release(operand)
        target = self._registers[value] = self._allocate(value.rows)
        match value.opcode:
            case Opcode.DIGEST:
                pass
            case Opcode.COPY:
                self._emit(Opcode.COPY, target, sources[0] + value.constants[0])
            case Opcode.CLEAR:
                self._emit(Opcode.CLEAR, target, 0, self._word_bits)
                for row, source in enumerate(sources):
                    self._emit(Opcode.COPY, target + row, source)
            case Opcode.AFFINE:
                halves = [constant >> shift & 0xFFFFFFFF for constant in value.constants for shift in (0, 32)]
                self._emit(Opcode.AFFINE, target, sources[0], 0, *halves)
            case _:
                self._emit(value.opcode, target, *sources, *value.constants)

    def _fetch(self, value: Value) -> int:
        if value in self._registers:
            return self._registers[value]
        rows = value.rows
        target = self._registers[value] = self._allocate(rows)
        if value.opcode is Opcode.LOAD:
            self._emit(Opcode.LOAD, target, self._input(("argument", *value.constants)))
        elif value.opcode is Opcode.RANDOM:
            self._emit(Opcode.RANDOM, target, self._seeds.index(value.constants), rows, value.position)
        else:
            route = self._timetable.source(value, self._party)
            place = self._layouts[route].places[value]
            packed = target if place.rows == rows else self._scratch()
            self._emit(Opcode.READ, packed, self._input(route), *place)
            if packed != target:
                self._emit(Opcode.UNPACK, target, packed, place.rows)
        return target

    def _write(self, value: Value, buffer: int, place: Place | None) -> None:
        if place is None:
            self._emit(Opcode.STORE, self._fetch(value), buffer)
        else:
            self._emit(Opcode.WRITE, self._packed(value, place.rows), buffer, *place)

    def _packed(self, value: Value, bits: int) -> int:
        """A register that holds just the value's low bits, until the next allocation."""
        source = self._fetch(value)
        if bits == value.rows:
            return source
        packed = self._scratch()
        self._emit(Opcode.PACK, packed, source, bits)
        return packed

    def _emit(self, opcode: Opcode, *fields: int) -> None:
        self._code.append([opcode.value, *fields] + [0] * (INSTRUCTION_FIELDS - 1 - len(fields)))

    def _input(self, name: Hashable) -> int:
        if name not in self._inputs:
            self._inputs.append(name)
        return self._inputs.index(name)

    def _allocate(self, rows: int) -> int:
        if self._free[rows]:
            return self._free[rows].pop()
        self._rows_used += rows
        return self._rows_used - rows

    def _release(self, value: Value) -> None:
        self._free[value.rows].append(self._registers.pop(value))

    def _scratch(self) -> int:
        """A word register that is good until the next allocation."""
        register = self._allocate(self._word_bits)
        self._free[self._word_bits].append(register)
        return register
