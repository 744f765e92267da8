"""Runs the float graph on sample data, to learn its ranges and what its outputs should be."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from secinfer.display.progress import progress
from secinfer.errors import PrecisionError, RangeError
from secinfer.frontend.evaluate import normalizing, run_graph
from secinfer.frontend.graph import Argmax, Function, Graph, Normalize
from secinfer.quant.ranges import factor_key, largest

_MOST_MAGNITUDE = 1e60  # beyond all of float32, yet squares and products of units still fit a float64
_PIECE_ELEMENTS = 1 << 21
_CACHED_ELEMENTS = 1 << 16
_FEW_SCORES, _VALUES_FOR_A_SCORE = 64, 1024


@dataclass(frozen=True)
class Observation:
    """The float graph on some inputs. `magnitudes` holds each node's largest, by its origin's key."""

    graph: Graph
    inputs: Sequence[Tensor]
    magnitudes: dict[str, float]
    expected: list[Tensor]  # the value of each of `judged(graph)`
    arguments: dict[int, Tensor]  # the source of each of `_class_functions(graph)`

    @cached_property
    def spreads(self) -> list[float]:
        return list(map(spread, self.expected))


def spread(expected: Tensor) -> float:
    """The L2 norm about the mean, so that a large offset hides nothing."""
    mean = sum(float(part.sum()) for part in _in_float64(expected)) / max(1, expected.numel())
    about_mean = math.sqrt(sum(squared_norm(part - mean) for part in _in_float64(expected)))
    size = math.hypot(about_mean, mean * math.sqrt(expected.numel()))
    return usable_spread(about_mean, size, expected.dtype)


def usable_spread(about_mean: float, size: float, dtype: torch.dtype) -> float:
    """A constant has only its size."""
    return about_mean if about_mean > 8 * torch.finfo(dtype).eps * size else size or 1.0


def squared_norm(values: Tensor) -> float:
    return sum(float(part.dot(part)) for part in _in_float64(values))


def _in_float64(values: Tensor) -> Iterator[Tensor]:
    """In pieces that stay in cache."""
    return (part.double() for part in values.detach().flatten().split(_CACHED_ELEMENTS))


def judged(graph: Graph) -> list[int]:
    """The nodes whose error counts: the outputs, with the scores behind an argmax standing in for it."""
    scores: dict[int, list[int]] = {}
    for at, node in enumerate(graph.nodes):
        if isinstance(node, Argmax):
            scores[at] = list(node.sources)
        elif behind := [score for source in node.sources for score in scores.get(source, ())]:
            scores[at] = behind
    return list(dict.fromkeys(node for output in graph.outputs for node in scores.get(output, [output])))


def _class_functions(graph: Graph) -> list[int]:
    """The outputs that may be class scores after a function such as a sigmoid: few, so cheap to refine."""
    most = max(_FEW_SCORES, sum(node.size for node in graph.nodes) // _VALUES_FOR_A_SCORE)
    ends = {at: graph.nodes[at] for at in judged(graph)}
    return [at for at, x in ends.items() if isinstance(x, Function) and x.increasing and 2 <= x.size <= most]


def _piece_size(graph: Graph) -> int:
    return max(1, _PIECE_ELEMENTS // max(node.size for node in graph.nodes))


@torch.no_grad()
def observe(graph: Graph, inputs: Sequence[Tensor]) -> Observation:
    magnitudes = dict.fromkeys((node.origin.key for node in graph.nodes), 0.0)
    sources = {at: graph.nodes[at].sources[0] for at in _class_functions(graph)}
    kept: dict[int, list[Tensor]] = {at: [] for at in (*judged(graph), *sources.values())}
    norms: defaultdict[int, list[Normalize]] = defaultdict(list)  # by source
    for node in graph.nodes:
        if isinstance(node, Normalize):
            norms[node.sources[0]].append(node)
    with progress("Finding ranges", len(inputs[0])) as job:
        for piece in zip(*(x.split(_piece_size(graph)) for x in inputs), strict=True):
            for at, value in enumerate(run_graph(graph, piece)):
                key = graph.nodes[at].origin.key
                magnitudes[key] = max(magnitudes[key], _magnitude(value, graph.nodes[at].origin.where))
                for norm in norms[at]:
                    factor = largest(normalizing(norm, value)[1])
                    magnitudes[factor_key(norm)] = max(magnitudes.get(factor_key(norm), 0.0), factor)
                if at in kept:
                    kept[at].append(value)
            job.advance(len(piece[0]))
    expected = [torch.cat(kept[at]) for at in judged(graph)]
    arguments = {at: torch.cat(kept[source]) for at, source in sources.items()}
    return Observation(graph, inputs, magnitudes, expected, arguments)


def _magnitude(value: Tensor, where: str) -> float:
    magnitude = largest(value)
    if not math.isfinite(magnitude):
        raise RangeError(f"The float model gives NaN or infinity at {where}. Check its weights and input.")
    if magnitude and not 1 / _MOST_MAGNITUDE < magnitude < _MOST_MAGNITUDE:
        raise PrecisionError(f"{where} reaches {magnitude:.3g}. Scale the model's values toward 1.")
    return magnitude
