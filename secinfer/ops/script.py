"""Compiles a script, which says what all parties do, to stages. csrc/script/ says how."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from secinfer.ops.library import kernels
from secinfer.ops.stage import Opcode


class Recorded(Protocol):
    """A value of a script."""

    @property
    def opcode(self) -> int: ...

    @property
    def operands(self) -> Sequence["Recorded"]: ...

    is_word: ClassVar[bool]
    position: int
    constants: tuple[int, ...]


class Buffer(NamedTuple):
    """What a stage makes: a message, or something that stays with its sender. An argument has -1 for all."""

    round: int
    sender: int
    receiver: int
    kind: int  # as `run_stage` takes it


class Stage(NamedTuple):
    """What one party computes in one round. Buffers go by their numbers."""

    code: Tensor
    inputs: list[int]
    outputs: list[int]


class Compiled(NamedTuple):
    buffers: list[Buffer]  # arguments by their slots, rows by their rounds, results in order, and digests
    messages: list[tuple[int, Buffer]]  # those that travel, with their numbers
    stages: dict[tuple[int, int], Stage]  # by party and round
    used: Tensor  # for each value, whether any party has a use for it
    word_bits: int

    def drawn_rows(self, party: int) -> int:
        """Of keystream, for its random values and the keys of its checks, however often it uses each."""
        code = np.concatenate([x.code.numpy() for (maker, _), x in self.stages.items() if maker == party])
        rows, draws = code[np.isin(code[:, 0], (Opcode.RANDOM, Opcode.DIGEST)), 3:5].T
        return int(rows[np.unique(draws, return_index=True)[1]].sum())


def compile_script(values: Sequence[Recorded], groups: Sequence[Sequence[int]], word_bits: int) -> Compiled:
    """Each party has a key for each of the `groups` that it is in, in their order."""
    operands, constants = [value.operands for value in values], [value.constants for value in values]
    opcodes, kinds = map(attrgetter("opcode"), values), map(attrgetter("is_word"), values)
    used, table, *made = kernels.compile_script.default(
        _tensor(chain(opcodes, kinds, map(len, operands), map(len, constants))),
        _tensor(map(attrgetter("position"), chain.from_iterable(operands))),
        _tensor(chain.from_iterable(constants)),
        [sum(1 << party for party in group) for group in groups],
        max(map(max, groups)) + 1,
        word_bits,
    )
    buffers, outputs = [Buffer(*fields) for fields in table.tolist()], defaultdict(list)
    for number, buffer in enumerate(buffers):
        if buffer.round >= 0:
            outputs[buffer.sender, buffer.round].append(number)
    stages = {
        turn: Stage(code, [number for (number,) in inputs.tolist()], outputs[turn])
        for turn, code, inputs in zip(sorted(outputs), made[::2], made[1::2], strict=True)
    }
    messages = [(number, x) for number, x in enumerate(buffers) if x.sender != x.receiver]
    return Compiled(buffers, messages, stages, used, word_bits)


def _tensor(numbers: Iterable[int]) -> Tensor:
    return torch.from_numpy(np.fromiter(numbers, np.int64))
