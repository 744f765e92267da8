"""Runs the float graph on sample data, to learn its ranges and what its outputs should be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from secinfer.errors import PrecisionError, RangeError
from secinfer.frontend.evaluate import normalizing, run_graph
from secinfer.frontend.graph import Argmax, Graph, Normalize
from secinfer.quant.ranges import factor_key, largest

_MOST_MAGNITUDE = 1e60  # beyond all of float32, yet squares and products of units still fit a float64
_PIECE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Observation:
    """The float graph on some inputs. `magnitudes` holds each node's largest, by its origin's key."""

    graph: Graph
    inputs: Sequence[Tensor]
    magnitudes: dict[str, float]
    expected: list[Tensor]  # the value of each of `judged(graph)`

    def error(self, outputs: Sequence[Tensor]) -> float:
        """The worst output's L2 error, relative to its spread."""
        pairs = zip(outputs, self.expected, strict=True)
        return max((float((y - expected).norm()) / spread(expected) for y, expected in pairs), default=0.0)


def spread(expected: Tensor) -> float:
    """The L2 norm about the mean, so that a large offset hides nothing. A constant has only its size."""
    values = expected.double()
    about_mean, size = float((values - values.mean()).norm()), float(values.norm())
    return about_mean if about_mean > 8 * torch.finfo(expected.dtype).eps * size else size or 1.0


def judged(graph: Graph) -> list[int]:
    """The nodes whose error counts: the outputs, with the scores behind an argmax standing in for it."""
    scores: dict[int, list[int]] = {}
    for at, node in enumerate(graph.nodes):
        if isinstance(node, Argmax):
            scores[at] = list(node.sources)
        elif behind := [score for source in node.sources for score in scores.get(source, ())]:
            scores[at] = behind
    return list(dict.fromkeys(node for output in graph.outputs for node in scores.get(output, [output])))


def _piece_size(graph: Graph) -> int:
    return max(1, _PIECE_ELEMENTS // max(node.size for node in graph.nodes))


@torch.no_grad()
def observe(graph: Graph, inputs: Sequence[Tensor]) -> Observation:
    magnitudes = dict.fromkeys((node.origin.key for node in graph.nodes), 0.0)
    expected: dict[int, list[Tensor]] = {at: [] for at in judged(graph)}
    norms = [node for node in graph.nodes if isinstance(node, Normalize)]
    for piece in zip(*(x.split(_piece_size(graph)) for x in inputs), strict=True):
        for at, value in enumerate(run_graph(graph, piece)):
            origin = graph.nodes[at].origin
            magnitude = largest(value)
            if not math.isfinite(magnitude):
                raise RangeError(
                    f"The float model gives NaN or infinity at {origin.where}. Check its weights and input."
                )
            if magnitude and not 1 / _MOST_MAGNITUDE < magnitude < _MOST_MAGNITUDE:
                raise PrecisionError(
                    f"{origin.where} reaches {magnitude:.3g}. Scale the model's values toward 1."
                )
            magnitudes[origin.key] = max(magnitudes[origin.key], magnitude)
            for norm in (norm for norm in norms if norm.sources[0] == at):
                factor = largest(normalizing(norm, value)[1])
                magnitudes[factor_key(norm)] = max(magnitudes.get(factor_key(norm), 0.0), factor)
            if at in expected:
                expected[at].append(value)
    return Observation(graph, inputs, magnitudes, [torch.cat(parts) for parts in expected.values()])
