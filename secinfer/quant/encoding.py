"""The translation between real numbers and a plan's integers. It is public, and holds no weight."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from secinfer.errors import RangeError
from secinfer.ops.ring import ring_for
from secinfer.plan.program import Input, Result
from secinfer.quant.ranges import Range

_PIECE_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Encoding:
    inputs: Sequence[tuple[Input, float, Range]]  # each with its unit and its declared range
    output_units: Sequence[float]
    calibrated: Collection[Input] = ()  # those whose range is a multiple of one calibration value

    def public_ranges(self) -> list[Range]:
        """A calibrated range would give that value away, so it widens to all that the plan is proven for."""

        def widest(step: Input, unit: float) -> Range:
            unit *= 1 - 2.0**-40  # so that neither end rounds outwards
            return (step.low - 0.5) * unit, (step.low + (1 << step.bits) - 0.5) * unit

        return [widest(step, unit) if step in self.calibrated else given for step, unit, given in self.inputs]

    def encode(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Raises RangeError, so that nothing is sent, if an input is outside its declared range."""
        encoded = []
        for x, (step, unit, declared) in zip(inputs, self.inputs, strict=True):
            check_input(x, step.where, *declared)
            encoded.append(torch.empty(x.shape, dtype=ring_for(step.bits + 1)))
            piece = max(1, _PIECE_ELEMENTS // step.size)
            for part, out in zip(x.split(piece), encoded[-1].split(piece), strict=True):
                # torch's round would wake its threads, which then spin while the servers need the cores.
                scaled = part.to(torch.float64, copy=True).numpy()
                out.numpy()[:] = np.rint(np.divide(scaled, unit, out=scaled), out=scaled)
        return encoded

    def decode(self, result: Result) -> list[Tensor]:
        return [
            y.to(torch.float64, copy=True).mul_(unit)
            for y, unit in zip(result.outputs, self.output_units, strict=True)
        ]


def check_input(x: Tensor, where: str, low: float = -torch.inf, high: float = torch.inf) -> None:
    smallest, largest = x.amin(1).double(), x.amax(1).double()
    if samples := _listed(~(smallest.isfinite() & largest.isfinite())):
        raise RangeError(f"There is NaN or infinity in {where}, in {name_samples(samples)}.", samples)
    if samples := _listed((smallest < low) | (largest > high)):
        raise RangeError(
            f"Values of {where} run from {smallest.min():.6g} to {largest.max():.6g}, outside the declared "
            f"range [{low:.6g}, {high:.6g}], in {name_samples(samples)}. Calibrate on data like this, raise "
            "headroom, or widen input_range.",
            samples,
        )


def name_samples(samples: Sequence[int]) -> str:
    shown = ", ".join(map(str, samples[:8]))
    if len(samples) == 1:
        return f"sample {shown}"
    return f"samples {shown}" + (f" and {len(samples) - 8} more" if len(samples) > 8 else "")


def _listed(flags: Tensor) -> list[int]:
    return flags.nonzero().flatten().tolist()
