"""No sum over the evaluator's whole view of a ReLU on residues says anything about its input.

Dash masks the sign with the colour of the other operand's zero label. The evaluator sees that operand under
the same mask, so their difference is the input less its sign. This looks at all sums, modulo each prime.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base
from secinfer.backends.garbled.residues.moduli import label_digits
from secinfer.ops.garbling import Labels
from secinfer.ops.residues import Gate, Instruction
from tests.garbled.spans import as_number, columns, extend, leaks
from tests.residues.layer import GarbledLayer

BASE, ELEMENTS, FOR_ODD_PRIMES = Base([2, 3, 5]), 6400, 1024


class Recording(GarbledLayer):
    """Stores the digits of every wire that the program makes."""

    def __init__(self, program, *arguments):
        gates, self.wires, self.rows = [], [], 0
        for gate in map(Instruction._make, program.gates.tolist()):
            if gate.kind not in (Gate.STORE, Gate.STORE_WIRE):
                gates.append(gate)
            if gate.kind not in (Gate.STORE, Gate.STORE_WIRE, Gate.KEY):
                gates.append(Instruction(Gate.STORE, gate.modulus, a=gate.target, c=self.rows))
                self.wires.append((gate, self.rows))
                self.rows += label_digits(gate.modulus)
        super().__init__(replace(program, gates=torch.tensor(gates, dtype=torch.int32)), *arguments)

    def empty(self):
        return Labels(residues=torch.zeros(self.rows, self.elements, dtype=torch.uint8))

    def view(self, prime):
        """Every digit modulo this prime, and every function of any wire's colour."""
        digits = self.labels_out.residues.numpy()
        for gate, row in self.wires:
            yield from (digits[row] == colour for colour in range(gate.modulus))
            if gate.modulus == prime:
                yield from digits[row : row + label_digits(prime)]

    def zero_colour(self, kind, prime):
        row = next(row for gate, row in self.wires if (gate.kind, gate.modulus) == (kind, prime))
        return self.zeros_out.residues[row].long()


def eliminate(view, others, prime):
    """Gaussian elimination: the view's rank, and what is left of the others once it is taken out of them."""
    rows, rank = np.array([row[:FOR_ODD_PRIMES] for row in (*view, *others)], dtype=np.uint8), 0
    multiples = np.arange(prime, dtype=np.uint8)[:, None]
    for at in range(len(view)):
        if rows[at].any():
            column, rank, later = rows[at].argmax(), rank + 1, rows[at + 1 :]
            pivot = rows[at] * (prime - pow(int(rows[at, column]), -1, prime)) % prime
            later += (multiples * pivot % prime)[later[:, column]]
            np.minimum(later, later - prime, out=later)
    return rank, list(rows[len(view) :])


def leaks_modulo(prime, view, x, *extras):
    """Whether some sum is a function of x that is not constant: from the view, then with each extra."""
    functions = [(x == value).numpy() for value in x.unique()]
    rank, left = eliminate(view, [*functions, *(extra.numpy() for extra in extras)], prime)
    assert rank < FOR_ODD_PRIMES - 200, "with too few elements, the view would span everything"
    functions, extras = left[: len(functions)], left[len(functions) :]
    views = [[], *([extra] for extra in extras)]
    return [
        eliminate(eliminate(more, functions, prime)[1], [], prime)[0] < len(functions) - 1 for more in views
    ]


@pytest.fixture(scope="module")
def relu():
    x = torch.randint(-15, 15, (ELEMENTS,), generator=torch.Generator().manual_seed(0))
    return x, Recording(steps.relu(BASE), BASE, [x])


def test_no_sum_of_bits_says_anything_of_the_input(relu):
    x, layer = relu
    basis = {}
    extend(basis, map(as_number, layer.view(2)))
    for row in layer.table.transpose(0, 1).flatten(1, 2):
        extend(basis, columns(row))
    assert len(basis) < ELEMENTS - 1000, "with too few elements, the view would span everything"
    assert not leaks(basis, x)
    extend(basis, [as_number((x >= 0) ^ layer.zero_colour(Gate.LOAD, 2))])
    assert leaks(basis, x), "the check must catch Dash's mask"


@pytest.mark.parametrize("prime", BASE.primes[1:])
def test_no_sum_of_digits_says_anything_of_the_input(relu, prime):
    x, layer = relu
    dashs = ((x >= 0) + layer.zero_colour(Gate.LOAD, prime)) % prime
    zero = layer.zero_colour(Gate.EVALUATOR_HALF, prime) + layer.zero_colour(Gate.GARBLER_HALF, prime)
    real, with_dashs_mask, with_a_zero_label = leaks_modulo(
        prime, [*layer.view(prime)], x, dashs, zero % prime
    )
    assert not real
    assert with_dashs_mask
    assert with_a_zero_label


def test_no_two_blocks_of_a_table_share_a_pad():
    """Every wire of every element has the same labels here, so only the tweaks tell them apart."""
    base = Base([5, 7, 31])
    layer = GarbledLayer(steps.product(base), base, [torch.zeros(40, dtype=torch.int64)] * 2)
    layer.zeros.residues.zero_()
    layer.garble()
    rows = layer.table.view(-1, 2)
    assert len(rows[:, 1].unique()) == len(rows)
