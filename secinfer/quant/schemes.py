"""The two quantization schemes, and how each searches for its cheapest parameters."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from secinfer.errors import PrecisionError
from secinfer.quant.allocation import Allocator
from secinfer.quant.calibration import Observation
from secinfer.quant.lower import Target
from secinfer.quant.quantized import Quantized
from secinfer.quant.ranges import Ranges
from secinfer.quant.scales import ExponentsBySite, OneExponent, OneFactor, Scales
from secinfer.quant.sensitivity import noise_gains
from secinfer.quant.ties import without_ties

# Shares of the tolerance: what the search aims for, and what it accepts. The rest is left for unseen data.
_AIM, _ACCEPT = 0.75, 0.9
_BESIDE_BLUR = 0.6  # of the tolerance, for the roundings, where a short index may take the rest
_SHORTEST_INDEX = 8  # a shorter one saves next to nothing


class Quantization(ABC):
    @property
    @abstractmethod
    def fixed(self) -> Scales | None:
        """The scales that the user chose, who then owns the error."""

    @abstractmethod
    def search(self, seen: Observation, ranges: Ranges, target: Target, earlier: Scales | None) -> Quantized:
        """The cheapest plan that meets the tolerance on `seen`, and is nowhere coarser than `earlier`."""

    def settle(
        self, seen: Observation, ranges: Ranges, target: Target, earlier: Quantized | None
    ) -> Quantized:
        """Choose the scales, and then the width of a short index. Its `target` has that width."""
        index = target.short_index
        if self.fixed:
            return Quantized(seen.graph, ranges, self.fixed, target)
        scales, sharp = earlier.scales if earlier else None, replace(target, short_index=None)
        if index is None:
            return self.search(seen, ranges, sharp, scales)
        # A run draws differently from the simulation, and the fewer the outputs, the more its error varies.
        outputs = min((y.numel() for y in seen.expected), default=1)
        accepted = target.tolerance * min(_ACCEPT, max(_BESIDE_BLUR, 1 / (1 + 4 / math.sqrt(outputs or 1))))
        if not (index.bits or index.keeps_value):
            return self.search(seen, ranges, replace(sharp, tolerance=accepted / _ACCEPT), scales)
        sharp = replace(sharp, tolerance=target.tolerance * _BESIDE_BLUR)
        best = self.search(seen, ranges, sharp, scales)

        def with_index(bits: int) -> Quantized:
            short = replace(target, short_index=replace(index, bits=bits))
            return Quantized(seen.graph, ranges, best.scales, short)

        if index.bits:
            return with_index(index.bits)
        before = earlier and earlier.target.short_index
        bits = max(_SHORTEST_INDEX, target.tolerance_bits + ranges.headroom, (before and before.bits) or 0)
        while bits < target.widest:
            if (error := (quantized := with_index(bits)).error(seen, (0, accepted))) <= accepted:
                return quantized
            # One more bit takes off three quarters of the error at most.
            bits += max(1, math.ceil(math.log(min(error / target.tolerance, 256), 4)))
        return best


@dataclass(frozen=True)
class SimpleQuant(Quantization):
    """Multiply inputs and weights by `alpha`, round, and never rescale. It suits shallow models only.

    By default alpha is the smallest power of two that meets the tolerance.
    """

    alpha: float | None = None

    def __post_init__(self) -> None:
        if self.alpha is not None and not 0 < self.alpha < math.inf:
            raise ValueError(f"alpha must be a positive number, not {self.alpha!r}.")

    @property
    def fixed(self) -> Scales | None:
        return None if self.alpha is None else OneFactor(self.alpha)

    def search(self, seen: Observation, ranges: Ranges, target: Target, earlier: Scales | None) -> Quantized:
        # Widths grow with alpha, so the range proof ends this if the tolerance does not.
        alpha = earlier.alpha if isinstance(earlier, OneFactor) else 1.0
        accepted = _ACCEPT * target.tolerance
        while True:
            quantized = Quantized(seen.graph, ranges, OneFactor(alpha), target)
            if quantized.error(seen, (0, accepted)) <= accepted:
                return quantized
            alpha *= 2


@dataclass(frozen=True)
class ScaleQuant(Quantization):
    """Multiply by powers of two, and rescale after each product.

    By default each layer's weights and activations get the fewest bits that meet the tolerance. `bits`
    gives all of them that many fractional bits instead.
    """

    bits: int | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and not (isinstance(self.bits, int) and 0 <= self.bits <= 64):
            raise ValueError(f"bits must be a whole number from 0 to 64, not {self.bits!r}.")

    @property
    def fixed(self) -> Scales | None:
        return None if self.bits is None else OneExponent(self.bits)

    def search(self, seen: Observation, ranges: Ranges, target: Target, earlier: Scales | None) -> Quantized:
        default_bits = target.tolerance_bits + 6 + ranges.headroom
        # The draft only shows where rounding happens and how widths follow from it, so it may be wide.
        unbounded = replace(target, widest=1000, direct_bits=14)
        draft = Quantized(seen.graph, ranges, ExponentsBySite({}, 12), unbounded)
        if not draft.roundings:
            return Quantized(seen.graph, ranges, draft.scales, target)
        gains = noise_gains(seen, draft.roundings)
        allocator = Allocator(draft, gains, target)
        floor = earlier.exponents if isinstance(earlier, ExponentsBySite) else {}
        aim, everywhere, best = _AIM * target.tolerance, 0, math.inf
        for attempt in itertools.count():
            chosen = {site: e + everywhere for site, e in allocator.allocate(aim).items()}
            exponents = {**floor, **{site: max(e, floor.get(site, e)) for site, e in chosen.items()}}
            quantized = without_ties(seen, ranges, ExponentsBySite(exponents, default_bits), target)
            error = quantized.error(seen, (0, _ACCEPT * target.tolerance))
            if error <= _ACCEPT * target.tolerance:
                return quantized
            best, excess = min(best, error), min(error / (_AIM * target.tolerance), 16)
            if attempt < 2:
                aim /= excess
            elif everywhere < target.widest:
                everywhere += math.ceil(math.log2(excess))  # the estimate has missed what matters
            else:
                break
        where = seen.graph.nodes[seen.graph.outputs[0]].origin.where
        raise PrecisionError(
            f"The error at {where} stays at {best:.3g}, above the tolerance of {target.tolerance:.3g}, "
            "however many bits are used. Raise tolerance."
        )
