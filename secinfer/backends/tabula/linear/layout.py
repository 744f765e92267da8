"""What every packing has in common: one layer's masks and results, as a grid of ciphertexts."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from secinfer.backends.pieces import largest_piece
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.backends.tabula.linear.sizes import divide_up
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.crypto.homomorphic.scheme import Reply
from secinfer.crypto.parameters import DEGREE
from secinfer.ops.geometry import Geometry
from secinfer.plan.program import Linear

MOST_HELD = 128
"""The ciphertexts that the server works on at once, unless one row needs more."""

MOST_SUMS = 16
"""The results that it makes at once, unless one output has more rows."""

# Seconds for one polynomial modulo one prime, as profiled on a Zen 3 core.
ENCRYPT, CONCEAL, DECRYPT, TRANSFORM, PRODUCT = 1.3e-3, 0.4e-3, 0.2e-3, 0.045e-3, 0.025e-3


@dataclass(frozen=True)
class Layer:
    """The public facts of one linear step, whose shares are wanted modulo 2^bits."""

    geometry: Geometry
    bits: int
    norm_bits: int  # as in the plan
    where: str = field(default="a linear layer", compare=False, repr=False)

    @staticmethod
    def of(step: Linear, bits: int) -> "Layer":
        return Layer(step.geometry, bits, step.norm_bits, step.where)

    def reduce(self, values: Tensor) -> Tensor:
        return values & (1 << self.bits) - 1


class Grid(NamedTuple):
    """In each block, every row of `terms` ciphertexts gives `outputs` results, with the block's weights."""

    blocks: int
    rows: int
    terms: int
    outputs: int
    used: int  # the coefficients of a result that go back


class Evaluation(NamedTuple):
    """The server's work under one plain modulus, short of concealing the results."""

    transforms: float  # of one polynomial modulo one prime
    products: int  # of a ciphertext and a plaintext, modulo one prime
    encodings: int = 0  # of weights into slots
    rotations: int = 0


@dataclass(frozen=True)
class Layout(ABC):
    """One way to pack one layer. Both parties derive it from public facts."""

    layer: Layer
    margin: int  # bits between a secret and the noise that hides it
    patches: Patches
    length: int  # patches in a ciphertext
    depth: int  # input channels in one
    spread: int  # output channels in a result

    @property
    def used(self) -> int:
        return DEGREE

    @property
    @abstractmethod
    def encryption(self) -> tuple[Reply, tuple[int, ...]] | None:
        """The parameters, and the plain moduli to repeat the grid under. None if the layer is too wide."""

    @property
    def steps(self) -> frozenset[int]:
        """The rotations that need keys."""
        return frozenset()

    @property
    def row_held(self) -> int:
        """The ciphertexts that the server holds for each row."""
        return self.grid.terms

    @abstractmethod
    def evaluation(self) -> Evaluation: ...

    @abstractmethod
    def request(self, owner: KeyOwner, masks: Tensor, block: int, rows: range) -> Tensor:
        """The words of those rows' ciphertexts. `masks` is the layer's [samples, in_size]."""

    @abstractmethod
    def respond(
        self, evaluator: Evaluator, weight: Tensor, block: int, request: Tensor, shares: Tensor
    ) -> Tensor:
        """The reply [moduli, rows, outputs, words]. It sets the server's shares [rows, outputs, used]."""

    @abstractmethod
    def receive(self, owner: KeyOwner, reply: Tensor) -> Tensor:
        """The client's shares [rows * outputs, used], from the reply as [moduli, rows * outputs, words]."""

    @abstractmethod
    def assemble(self, shares: Tensor) -> Tensor:
        """From either party's [blocks, rows, outputs, used] to [samples, out_size]."""

    @cached_property
    def grid(self) -> Grid:
        p = self.patches
        terms, outputs = divide_up(p.channels, self.depth), divide_up(p.out_channels, self.spread)
        return Grid(p.blocks, divide_up(p.count, self.length), terms, outputs, self.used)

    def read(self, masks: Tensor, block: int, rows: range) -> Tensor:
        """[rows, terms, the places of `length` patches, depth], below 2^bits."""
        patches, terms = range(rows.start * self.length, rows.stop * self.length), self.grid.terms
        values = self.layer.reduce(self.patches.read(masks, block, patches, terms * self.depth))
        return values.view(len(rows), -1, terms, self.depth).transpose(1, 2)

    def kernels(self, weight: Tensor, block: int, outputs: range) -> Tensor:
        """[outputs, terms, spread, shifts, depth]."""
        channels, terms = range(outputs.start * self.spread, outputs.stop * self.spread), self.grid.terms
        kernels = self.patches.kernels(weight, block, channels, terms * self.depth)
        return kernels.view(len(outputs), self.spread, -1, terms, self.depth).permute(0, 3, 1, 2, 4)

    def join(self, values: Tensor) -> Tensor:
        """[samples, out_size], from [blocks, rows, outputs, the outputs of `length` patches, spread]."""
        grid = self.grid
        shape = (grid.blocks, grid.rows * self.length, -1, grid.outputs * self.spread)
        return self.patches.join(values.transpose(2, 3).reshape(shape))

    @property
    def reply(self) -> Reply:
        assert self.encryption
        return self.encryption[0]

    @property
    def moduli(self) -> tuple[int, ...]:
        assert self.encryption
        return self.encryption[1]

    @property
    def rows_at_once(self) -> int:
        return largest_piece(self.grid.rows, max(MOST_HELD // max(self.row_held, self.grid.outputs), 1))

    @property
    def passes(self) -> int:
        """How many times the server transforms a block's worth of weights."""
        return self.grid.blocks * divide_up(self.grid.rows, self.rows_at_once)

    @property
    def returned(self) -> int:
        """The coefficients that carry noise to the client."""
        grid = self.grid
        return len(self.moduli) * grid.blocks * grid.rows * grid.outputs * grid.used

    def row_words(self) -> tuple[int, int]:
        """Of one row's request, and of its reply."""
        grid, reply, moduli = self.grid, self.reply, len(self.moduli)
        request = grid.terms * reply.scheme.ciphertext_words
        return moduli * request, moduli * grid.outputs * sum(reply.words(grid.used))

    def traffic(self) -> int:
        """In bytes, if no other layer shares its keys."""
        rows = self.grid.blocks * self.grid.rows
        return 8 * (rows * sum(self.row_words()) + self.reply.scheme.key_words(len(self.steps)))

    def seconds(self) -> float:
        """Roughly both parties' work."""
        grid, reply, primes = self.grid, self.reply, self.reply.scheme.count
        result = primes * CONCEAL + reply.level * DECRYPT + 4 * primes * TRANSFORM * grid.used / DEGREE
        ends = grid.blocks * grid.rows * (grid.terms * primes * ENCRYPT + grid.outputs * result)
        keys = len(self.steps) * primes * (primes + 1) * ENCRYPT
        transforms, products, encodings, rotations = self.evaluation()
        transforms += 6 * encodings + rotations * (primes + 1) * (primes + 6) * 2.5
        return keys + len(self.moduli) * (ends + transforms * TRANSFORM + products * PRODUCT)

    def modular_products(self) -> int:
        """The fewest that both parties need, in transforms and point by point."""
        grid, primes, rows = self.grid, self.reply.scheme.count, self.grid.blocks * self.grid.rows
        transforms, products, encodings, rotations = self.evaluation()
        # To encrypt takes a transform and a product, to conceal three and two, and to decrypt two and one.
        requests, results, level = rows * grid.terms * primes, rows * grid.outputs, self.reply.level
        transforms += requests + results * (3 * primes + 2 * level) + encodings
        products = 2 * products + requests + results * (2 * primes + level)
        # A key switch spreads each prime's part over all the others, and brings two sums back.
        transforms += rotations * (primes + 1) * (primes + 2)
        products += rotations * (primes + 1) * 2 * primes
        return len(self.moduli) * round(DEGREE * (transforms * math.log2(DEGREE) / 2 + products))

    def memory(self) -> int:
        """Roughly the bytes that a job needs at both parties, with temporaries."""
        held = self.rows_at_once * (self.row_held + self.grid.terms) + 2 * max(MOST_SUMS, self.rows_at_once)
        messages = 4 * self.rows_at_once * sum(self.row_words())
        return 8 * (3 * held * 2 * self.reply.scheme.count * DEGREE + messages)
