"""Packing into coefficients, where one product of polynomials is a convolution (Cheetah, ePrint 2022/207).

A polynomial runs over patches, then their places, and gives each place `spread` * `depth` coefficients. The
masks of `depth` channels fill the first of those. The weights of `spread` outputs fill them all, with each
output's channels in reverse, so the last of its `depth` coefficients in the product holds its sum. Nothing
is rotated, and the plain modulus is 2^bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from secinfer.backends.pieces import largest_piece
from secinfer.backends.tabula.linear.layout import MOST_SUMS, Evaluation, Layer, Layout
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.backends.tabula.linear.sizes import divide_up, part_sizes, spans
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.crypto.homomorphic.scheme import FRESH_NOISE, Reply, Scheme, flood_bits, modulus_bits
from secinfer.crypto.parameters import DEGREE


@dataclass(frozen=True)
class Coefficients(Layout):
    @staticmethod
    def options(layer: Layer, samples: int, margin: int) -> Iterator[Layout]:
        for patches in Patches.options(layer.geometry, samples, DEGREE, cropped=False):
            room = DEGREE // patches.area
            for depth in part_sizes(patches.channels, room):
                for spread in part_sizes(patches.out_channels, room // depth):
                    length = largest_piece(patches.count, room // depth // spread)
                    yield Coefficients(layer, margin, patches, length, depth, spread)
                    if length == patches.count:
                        break  # fewer outputs would only leave room unused

    @property
    def used(self) -> int:
        return self.length * self.patches.down.tile * self.patches.across.tile * self.spread

    @cached_property
    def encryption(self) -> tuple[Reply, tuple[int, ...]] | None:
        # Empty coefficients hold noise too, so the weights of every output in the polynomial meet some.
        flood = flood_bits(self.spread * FRESH_NOISE << self.layer.norm_bits, self.margin)
        scheme = Scheme.least(modulus_bits(self.layer.bits, flood))
        return (Reply(scheme, self.layer.bits, flood), (1 << self.layer.bits,)) if scheme else None

    def evaluation(self) -> Evaluation:
        grid = self.grid
        # A weight polynomial is short, so its transform skips layers.
        layers = ((self.patches.shifts[-1] + 1) * self.spread * self.depth).bit_length() / DEGREE.bit_length()
        weights = grid.terms * grid.outputs * self.reply.scheme.count
        return Evaluation(weights * self.passes * layers, weights * grid.blocks * grid.rows)

    def request(self, owner: KeyOwner, masks: Tensor, block: int, rows: range) -> Tensor:
        places = self.length * self.patches.area
        plaintexts = torch.zeros(len(rows), self.grid.terms, DEGREE, dtype=torch.int64)
        filled = plaintexts[:, :, : places * self.spread * self.depth].unflatten(2, (places, self.spread, -1))
        filled[:, :, :, 0] = self.read(masks, block, rows)
        return owner.encrypt(plaintexts.view(-1, DEGREE), self.moduli[0])

    def respond(
        self, evaluator: Evaluator, weight: Tensor, block: int, request: Tensor, shares: Tensor
    ) -> Tensor:
        rows = len(shares)
        ciphertexts = evaluator.read(request).unflatten(1, (rows, -1))
        weight_positions, positions = self._weight_positions(), self._result_positions()
        replies = []
        for outputs in spans(self.grid.outputs, divide_up(MOST_SUMS, rows)):
            kernels = self.kernels(weight, block, outputs).flatten(2).long().contiguous()
            results = evaluator.multiply_accumulate(ciphertexts, kernels, weight_positions).flatten(1, 2)
            masks = self.layer.reduce(evaluator.random.uniform((rows * len(outputs), self.used), torch.int64))
            words = evaluator.conceal(results, positions, masks, self.moduli[0], self.reply)
            replies.append(words.unflatten(0, (rows, -1)))
            shares[:, outputs.start : outputs.stop] = -masks.unflatten(0, (rows, -1))
        return torch.cat(replies, dim=1)

    def receive(self, owner: KeyOwner, reply: Tensor) -> Tensor:
        return owner.decrypt(reply[0], self._result_positions(), self.moduli[0], self.reply)

    def assemble(self, shares: Tensor) -> Tensor:
        return self.join(shares.unflatten(3, (-1, self.spread)))

    def _weight_positions(self) -> Tensor:
        """For [spread, shifts, depth]. The kernel is reversed too."""
        places = self.patches.shifts[-1] - torch.tensor(self.patches.shifts)
        lasts = self._lasts(places).T
        return (lasts[:, :, None] - torch.arange(self.depth)).flatten()

    def _result_positions(self) -> Tensor:
        """For [length, a tile's outputs, spread]. What wraps around X^DEGREE + 1 lands below the first."""
        return self._lasts(self.patches.output_places(self.length) + self.patches.shifts[-1]).flatten()

    def _lasts(self, places: Tensor) -> Tensor:
        """[places, spread]: the last coefficient of each output."""
        return (places[:, None] * self.spread + torch.arange(1, self.spread + 1)) * self.depth - 1
