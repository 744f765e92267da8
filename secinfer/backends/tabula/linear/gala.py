"""What GALA's two packings share: multiply slots, add, and rotate last.

Slots are modulo a prime, and shares are wanted modulo 2^bits. So each result is computed as an integer,
under as many primes as it takes, and its mask is an integer that is `margin` bits wider.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from secinfer.backends.tabula.linear.layout import MOST_HELD, Evaluation, Layout
from secinfer.backends.tabula.linear.sizes import spans
from secinfer.crypto.homomorphic import slots
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.crypto.homomorphic.scheme import (
    FRESH_NOISE,
    ROTATING_SCHEMES,
    Reply,
    Scheme,
    find_primes,
    flood_bits,
    modulus_bits,
)
from secinfer.crypto.parameters import DEGREE
from secinfer.ops.geometry import Geometry
from secinfer.ops.polynomials import to_residues

_PRIME_SIZES = range(40, 21, -2)  # few, since SEAL takes long to set each prime up
_MOST_PRIMES = 12
_MOST_TAPS = 128  # each needs a key


def turns_inputs(geometry: Geometry) -> bool:
    """Whether the server turns the inputs, as in the paper. For huge kernels the client does."""
    return 1 < math.prod(geometry.kernel) <= _MOST_TAPS


class Diagonals(NamedTuple):
    """Diagonal (half, turn) of the weights gives sums that belong turn * step slots further left, and in the
    other row if `half` is 1."""

    halves: int
    turns: int
    step: int


@dataclass(frozen=True)
class Gala(Layout):
    @property
    @abstractmethod
    def diagonals(self) -> Diagonals: ...

    @property
    @abstractmethod
    def shifts(self) -> list[int]:
        """How far left to turn each input, once for each place in the kernel."""

    @abstractmethod
    def mask_slots(self, values: Tensor) -> Tensor:
        """[rows, terms, DEGREE], from what `read` gives."""

    @abstractmethod
    def weight_slots(self, kernels: Tensor, half: int, turns: Tensor) -> Tensor:
        """[turns, terms * shifts, DEGREE], from one output's `kernels`. `turns` is a column."""

    @property
    def row_held(self) -> int:
        return self.grid.terms * len(self.shifts)

    @cached_property
    def steps(self) -> frozenset[int]:
        halves, turns, step = self.diagonals
        return frozenset([*filter(None, self.shifts), *[step] * (turns > 1), *[0] * (halves > 1)])

    @property
    def mask_bits(self) -> int:
        return self.layer.bits + self.layer.norm_bits + self.margin

    @cached_property
    def encryption(self) -> tuple[Reply, tuple[int, ...]] | None:
        options = [option for scheme in ROTATING_SCHEMES if (option := self._encryption_under(scheme))]
        return min(options, key=lambda option: len(option[1]) * option[0].scheme.count, default=None)

    def _encryption_under(self, scheme: Scheme) -> tuple[Reply, tuple[int, ...]] | None:
        """With the widest plain primes that it has room for."""
        turned = FRESH_NOISE + scheme.rotation_noise * any(self.shifts)
        for bits in _PRIME_SIZES:
            diagonal = (self.row_held * DEGREE * turned << bits) + scheme.rotation_noise
            flood = flood_bits(self.diagonals.halves * self.diagonals.turns * diagonal, self.margin)
            if modulus_bits(bits, flood) <= scheme.bits:
                primes = find_primes((bits,) * _MOST_PRIMES)
                for count in range(1, _MOST_PRIMES + 1):
                    if math.prod(primes[:count]) >> self.mask_bits + 2:
                        return Reply(scheme, bits, flood), primes[:count]
        return None

    def evaluation(self) -> Evaluation:
        grid, primes, (halves, turns, _) = self.grid, self.reply.scheme.count, self.diagonals
        rows, sums = grid.blocks * grid.rows, grid.outputs * halves * turns
        weights = sums * self.row_held
        rotations = rows * (grid.terms * sum(map(bool, self.shifts)) + sums - grid.outputs)
        return Evaluation(
            weights * self.passes * primes, weights * rows * primes, weights * self.passes, rotations
        )

    def request(self, owner: KeyOwner, masks: Tensor, block: int, rows: range) -> Tensor:
        values = self.mask_slots(self.read(masks, block, rows)).flatten(0, 1)
        return torch.cat([owner.encrypt(slots.encode(values, prime), prime) for prime in self.moduli])

    def respond(
        self, evaluator: Evaluator, weight: Tensor, block: int, request: Tensor, shares: Tensor
    ) -> Tensor:
        rows, outputs, _ = shares.shape
        masks = evaluator.integers(rows * outputs, DEGREE, bits=self.mask_bits)
        shares.copy_(-masks[:, 0].view_as(shares))
        reply = torch.empty(len(self.moduli), rows, outputs, sum(self.reply.words(DEGREE)), dtype=torch.int64)
        for prime, words, into in zip(self.moduli, request.chunk(len(self.moduli)), reply, strict=True):
            inputs = self._shifted(evaluator, evaluator.read(words)).view(2, rows, self.row_held, -1, DEGREE)
            plain_masks = slots.encode(to_residues(masks, [prime]).view_as(shares), prime)
            for output in range(outputs):
                (kernels,) = self.kernels(weight, block, range(output, output + 1))
                result = self._result(evaluator, inputs, kernels, prime)
                everywhere, mask = torch.arange(DEGREE), plain_masks[:, output]
                into[:, output] = evaluator.conceal(result, everywhere, mask, prime, self.reply)
        return reply

    def receive(self, owner: KeyOwner, reply: Tensor) -> Tensor:
        residues = [
            slots.decode(owner.decrypt(words, torch.arange(DEGREE), prime, self.reply), prime)
            for words, prime in zip(reply, self.moduli, strict=True)
        ]
        return slots.join(torch.stack(residues, dim=1), self.moduli)

    def _shifted(self, evaluator: Evaluator, inputs: Tensor) -> Tensor:
        """[2, count, shifts], transformed as they are."""
        coefficients = evaluator.transform(inputs, inverse=True) if any(self.shifts) else inputs
        turned = [
            evaluator.transform(evaluator.rotate(coefficients, shift, "input rotations")) if shift else inputs
            for shift in self.shifts
        ]
        return torch.stack(turned, dim=2)

    def _result(self, evaluator: Evaluator, inputs: Tensor, kernels: Tensor, prime: int) -> Tensor:
        """One output's transformed [2, rows]. Horner's rule lets a single key make all the turns."""
        halves, turns, step = self.diagonals

        def sums(half: int) -> Iterator[Tensor]:
            """Each diagonal's products, added before any rotation. The last turn comes first."""
            at_once = max(MOST_HELD // max(self.row_held, 4 * inputs.shape[1]), 1)
            for some in reversed(list(spans(turns, at_once))):
                weights = slots.encode(self.weight_slots(kernels, half, torch.tensor(some)[:, None]), prime)
                products = evaluator.multiply_accumulate(inputs, weights, torch.arange(DEGREE))
                yield from reversed(evaluator.transform(products, inverse=True).unbind(2))

        def fold(parts: Iterator[Tensor], by: int) -> Tensor:
            return reduce(lambda x, y: evaluator.add(evaluator.rotate(x, by, "output rotations"), y), parts)

        return evaluator.transform(fold((fold(sums(half), step) for half in reversed(range(halves))), 0))
