"""Keeps class scores apart where the model's last function squeezes them together.

Sigmoids of 9 and 12 differ by 0.0001. That is far within any tolerance, yet a tie there loses the class.
"""

import math
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from secinfer.errors import PrecisionError
from secinfer.quant.calibration import Observation, judged
from secinfer.quant.lower import Target
from secinfer.quant.quantized import Quantized
from secinfer.quant.ranges import Ranges
from secinfer.quant.scales import ExponentsBySite, Site

_FINEST_BITS = (24, 20, 16)  # after the point: float32's, or else what a table can reach
_CLEAR_LEAD, _NEAR_TIE = 0.16, 0.02  # in the scores' deviations


def without_ties(seen: Observation, ranges: Ranges, scales: ExponentsBySite, target: Target) -> Quantized:
    """The plan at those scales, but far finer at each squeezed output."""
    keys = squeezed(seen)
    for bits in _FINEST_BITS if keys else ():
        finer = {Site(key, "value"): bits - round(math.log2(seen.magnitudes[key] or 1)) for key in keys}
        exponents = {site: max(e, finer.get(site, e)) for site, e in scales.exponents.items()}
        with suppress(PrecisionError):
            return Quantized(seen.graph, ranges, replace(scales, exponents=exponents), target)
    return Quantized(seen.graph, ranges, scales, target)


def squeezed(seen: Observation) -> set[str]:
    """The keys of the outputs in which a clear lead shrinks to a near tie."""
    expected, keys = dict(zip(judged(seen.graph), seen.expected, strict=True)), set()
    for at, arguments in seen.arguments.items():
        best = arguments.topk(2).indices
        clear = _leads(arguments, best) > _CLEAR_LEAD
        if (clear & (_leads(expected[at], best) < _NEAR_TIE)).any():
            keys.add(seen.graph.nodes[at].origin.key)
    return keys


def _leads(scores: Tensor, best: Tensor) -> Tensor:
    """How far each sample's first score is ahead of its second, in the scores' deviations."""
    first, second = scores.gather(1, best).unbind(1)
    return ((first - second) / scores.std()).nan_to_num(0)
