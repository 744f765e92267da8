"""The range that is declared for each node of a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from torch import Tensor

from secinfer.frontend.graph import Add, Gather, Graph, Input, Linear, MatrixProduct, Node, Normalize, Product

Range: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Ranges:
    """By node key: the calibrated magnitudes, and the ranges of inputs that the user knows."""

    magnitudes: Mapping[str, float]
    known: Mapping[str, Range]
    headroom: int

    def limit(self, key: str) -> float | None:
        """None where calibration saw nothing but zeros."""
        # Even with no headroom, rounding must not push the calibration data itself out of range.
        return self.magnitudes[key] * max(2.0**self.headroom, 1.125) or None

    def floor(self, node: Normalize) -> float:
        """The least deviation that is in range. Rounding errors grow as it shrinks."""
        factor = self.magnitudes.get(factor_key(node))
        return 1 / (factor * 2.0 ** (self.headroom + 1)) if factor else 0.0

    def of_input(self, node: Input) -> Range:
        if node.bounds:
            return node.bounds
        key = node.origin.key
        limit = (self.magnitudes.get(key) or 1.0) * 2.0**self.headroom
        return self.known.get(key, (-limit, limit))

    def covering(self, graph: Graph) -> "Ranges":
        """Another input shape may bring nodes that calibration never saw. They follow from their sources."""
        magnitudes = dict(self.magnitudes)
        for node in graph.nodes:
            if node.origin.key not in magnitudes:
                sources = [magnitudes[graph.nodes[source].origin.key] for source in node.sources]
                magnitudes[node.origin.key] = _follow(node, sources)
        return replace(self, magnitudes=magnitudes)


def factor_key(node: Normalize) -> str:
    """Names the largest number that the node multiplied a row by."""
    return f"{node.origin.key}/factor"


def largest(values: Tensor | None) -> float:
    """The largest magnitude among them."""
    if values is None:
        return 0.0
    low, high = values.aminmax()
    return max(-float(low), float(high))


def _follow(node: Node, sources: Sequence[float]) -> float:
    match node:
        case Linear():
            return largest(node.weight.flatten(1).abs().sum(1)) * sources[0] + largest(node.bias)
        case Add():
            terms = (abs(c) * x for c, x in zip(node.coefficients, sources, strict=True))
            return sum(terms) + largest(node.bias)
        case Gather():
            return len(node.index) * node.factor * max(sources)
        case MatrixProduct():
            return node.depth * sources[0] * sources[1]
        case Product():
            return sources[0] * sources[1]
    return max(sources, default=1.0)
