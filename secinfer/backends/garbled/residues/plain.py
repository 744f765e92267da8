"""Runs a list of gates on plain numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.program import ResidueProgram
from secinfer.ops.residues import Gate, Instruction
from secinfer.ops.ring import gather


def run_plain(
    program: ResidueProgram,
    base: Base,
    operands: Sequence[Tensor] = (),
    wires: Sequence[Tensor] = (),
    index: Tensor | None = None,
) -> tuple[list[Tensor], dict[int, Tensor]]:
    """The result's bits and its residue modulo each prime, from [elements] integers and bits."""
    digit_rows = {
        at * base.digits + span.start: x % p
        for at, x in enumerate(operands)
        for p, span in base.spans.items()
    }
    elements = len([*operands, *wires][0]) if index is None else index.shape[1]
    rows = [] if index is None else list(index)
    registers: dict[int, Tensor] = {}
    bits: list[Tensor] = []
    residues: dict[int, Tensor] = {}
    key = zero = torch.zeros(elements, dtype=torch.int32)
    for gate in map(Instruction._make, program.gates.tolist()):
        match gate.kind:
            case Gate.STORE_WIRE:
                bits.append(registers[gate.a].long())
                continue
            case Gate.STORE:
                residues[gate.modulus] = registers[gate.a].long()
                continue
            case Gate.KEY:
                key = registers[gate.a]
                continue
            case Gate.LOAD | Gate.LOAD_WIRE:
                value = (digit_rows[gate.c] if gate.kind == Gate.LOAD else wires[gate.c]).int()
                value = value if gate.d < 0 else gather([value[None]], rows[gate.d][None])[0]
            case Gate.GARBLER_HALF:  # with no labels there is no mask
                value = zero
            case Gate.AFFINE:
                value = gate.c * registers.get(gate.a, zero) + gate.d * registers.get(gate.b, zero) + gate.e
            case Gate.AND | Gate.EVALUATOR_HALF:
                value = registers[gate.a] * registers[gate.b]
            case _:
                registers[gate.target] = program.functions[gate.c :].index_select(0, key).int()
                continue
        registers[gate.target] = value % gate.modulus
    return bits, residues
