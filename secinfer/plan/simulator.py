"""Runs a plan in the clear. Every exact backend gives the same bits."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from secinfer.display.progress import progress
from secinfer.ops import aes
from secinfer.ops.ring import Convolution, combine, gather, gather_terms, matmul, rescale, ring_for
from secinfer.plan.program import (
    Add,
    Argmax,
    Gather,
    Linear,
    Lookup,
    MatrixProduct,
    Max,
    NotNegative,
    Plan,
    Product,
    Rescale,
    Result,
    Step,
    Weights,
)

_PIECE_ELEMENTS = 1 << 20  # small enough for a layer to stay in cache

Watcher: TypeAlias = Callable[[int, Tensor, Tensor], None]
"""Is shown each step's position and value in turn, and the range bits so far. It keeps neither tensor."""


class _Dice:
    """The draws of random roundings. They follow from the seed, and so must hide nothing."""

    def __init__(self, seed: int) -> None:
        self._round_keys = aes.expand_key(torch.tensor([seed, 0]).view(torch.uint8))
        self._nonces = itertools.count()

    def like(self, x: Tensor) -> Tensor:
        return aes.keystream(self._round_keys, next(self._nonces), x.nbytes).view(x.dtype).view(x.shape)


class Simulator:
    def __init__(self, plan: Plan, weights: Weights) -> None:
        self._plan, self._weights = plan, weights
        self.piece = max(1, _PIECE_ELEMENTS // plan.peak_size())  # the most samples that run at once
        self._last_uses = plan.last_uses()
        self._convolutions: dict[Step, Convolution] = {
            step: Convolution(
                step.geometry,
                weights[step.weight].to(_ring(step)),
                self._bias(step),
                step.signed_bits,
                input_bits=plan.steps[step.sources[0]].signed_bits,
                weight_bits=step.weight_bits,
            )
            for step in plan.steps
            if isinstance(step, Linear)
        }

    def __call__(self, inputs: Sequence[Tensor], seed: int = 0, watch: Watcher | None = None) -> Result:
        samples, steps, dice = len(inputs[0]), self._plan.steps, _Dice(seed)
        outputs = [torch.empty(samples, steps[at].size, dtype=torch.int64) for at in self._plan.outputs]
        out_of_range = torch.zeros(samples, dtype=torch.bool)
        with progress("Simulating", samples) as job:
            for first in range(0, samples, self.piece):
                piece = slice(first, first + self.piece)
                values = self._run([x[piece] for x in inputs], out_of_range[piece], dice, watch)
                for output, at in zip(outputs, self._plan.outputs, strict=True):
                    output[piece] = values[at]
                job.advance(min(self.piece, samples - first))
        if out_of_range.any():
            for output in outputs:
                output[out_of_range] = 0
        return Result(outputs, out_of_range)

    def _run(
        self, inputs: Sequence[Tensor], out_of_range: Tensor, dice: _Dice, watch: Watcher | None
    ) -> dict[int, Tensor]:
        steps = self._plan.steps
        values = {at: x.to(_ring(steps[at])).contiguous() for at, x in enumerate(inputs)}
        for at, step in enumerate(steps):
            if at >= len(inputs):
                sources = [values[source] for source in step.sources]
                values[at] = self._evaluate(step, sources, out_of_range, dice)
            if watch:
                watch(at, values[at], out_of_range)
            for finished in self._last_uses[at]:
                del values[finished]
        return values

    def _evaluate(self, step: Step, sources: list[Tensor], out_of_range: Tensor, dice: _Dice) -> Tensor:
        # The result is proven to fit its ring, so wrapping on the way to it changes nothing.
        ring = _ring(step)
        match step:
            case Linear():
                return self._convolutions[step](sources[0])
            case Add():
                return combine([x.to(ring) for x in sources], step.coefficients, self._bias(step))
            case Gather():
                return gather([x.to(ring) for x in sources], step.index)
            case Rescale():
                return _rescale(step, sources[0], out_of_range, dice)
            case NotNegative():
                return (sources[0] >= 0).to(ring)
            case Product() | MatrixProduct():
                return multiply(step, sources[0].to(ring), sources[1].to(ring))
            case Lookup():
                return _look_up(step, sources[0] - self._plan.steps[step.sources[0]].low)
            case Max():
                return gather_terms(sources[0], step.index).amax(1).to(ring)
            case Argmax():
                candidates = gather_terms(sources[0], step.index)
                winners = candidates == candidates.amax(1, keepdim=True)
                return torch.where(winners, step.labels, torch.iinfo(torch.int32).max).amin(1).to(ring)
        raise TypeError(f"{type(step).__name__} is not an operation on integers.")

    def _bias(self, step: Linear | Add) -> Tensor | None:
        return self._weights[step.bias].to(_ring(step)) if step.bias else None


def multiply(step: Product | MatrixProduct, left: Tensor, right: Tensor) -> Tensor:
    """The step's bilinear map, in the ring of its arguments."""
    if isinstance(step, Product):
        return left * right
    product = matmul(left.reshape(-1, step.rows, step.depth), right.reshape(-1, step.depth, step.columns))
    return product.reshape(-1, step.size).contiguous()


def _ring(step: Step) -> torch.dtype:
    return ring_for(step.signed_bits)


def _look_up(step: Lookup, rows: Tensor) -> Tensor:
    rows &= step.table.shape[1] - 1  # a sample that has left its range may hold anything
    found = gather([step.table.to(_ring(step))], rows.int().view(1, -1)).view(-1, *rows.shape)
    return found.transpose(0, 1).contiguous().view(-1, step.size)


def _rescale(step: Rescale, x: Tensor, out_of_range: Tensor, dice: _Dice) -> Tensor:
    x = x.to(ring_for(max(step.width, step.shift + 1)))
    return rescale(
        x,
        step.shift,
        _ring(step),
        out_of_range,
        kept=step.kept if step.checked else 0,
        rectify=step.rectify,
        blur=step.blur,
        rounding=dice.like(x) if step.random else None,
        blurring=dice.like(x) if step.blur else None,
    )
