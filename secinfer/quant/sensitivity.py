"""How much each rounding matters to the outputs, from a backward pass.

Rounding to a unit u adds noise of variance u^2 / 12 to each number. For random signs v, the squared
gradient of v . y is on average the squared norm of that number's effect on y (Hutchinson's estimator).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from secinfer.frontend.evaluate import is_dense, run_graph
from secinfer.frontend.graph import Add, Embedding, Graph, Linear, Node, Relu
from secinfer.quant.calibration import Observation, judged, squared_norm
from secinfer.quant.lower import Rounding
from secinfer.quant.ranges import largest

_MOST_SAMPLES = 256
_MOST_ELEMENTS = 1 << 25  # the backward pass keeps every value
_FEWEST_OUTPUTS = 64  # fewer signs than this make a noisy estimate
_MOST_PROBES = 8
_OUTLYING = 4  # times the mean square


@torch.inference_mode(False)
@torch.enable_grad()
def noise_gains(observation: Observation, roundings: Sequence[Rounding]) -> list[float]:
    """For each rounding, the g for which a unit u adds g u^2 to the squared relative error."""
    size = sum(node.size for node in observation.graph.nodes)
    chosen, shares = _representatives(observation, max(1, min(_MOST_SAMPLES, _MOST_ELEMENTS // size)))
    inputs, meter = [_variable(x[chosen]) for x in observation.inputs], _Meter()
    outputs = meter.run(observation.graph, inputs, {(r.node, r.site.kind) for r in roundings})

    signs = torch.Generator().manual_seed(0)  # no secret, and the same plan every time
    directions = [
        torch.randint(2, y.shape, generator=signs, dtype=y.dtype).sub_(0.5).mul_(2 * shares.sqrt() / spread)
        for y, spread in zip(outputs, observation.spreads, strict=True)
    ]
    # Each probe takes its own part of the outputs, so those of different parts add no noise to each other.
    wanted = math.ceil(_FEWEST_OUTPUTS / sum(y.numel() for y in outputs))
    probes = min(_MOST_PROBES, wanted, max(2, _MOST_ELEMENTS // (len(chosen) * size)))
    for probe in range(probes):
        parts = [v if probes == 1 else v * (_places(v) % probes == probe) for v in directions]
        torch.autograd.backward(outputs, parts, retain_graph=probe < probes - 1)
    gains = [meter.squares[r.node, r.site.kind] / 12 for r in roundings]
    return [gain if math.isfinite(gain) else 0.0 for gain in gains]  # an overflow says no more than a zero


def _representatives(observation: Observation, affordable: int) -> tuple[Tensor, Tensor]:
    """Some samples, and how many each stands for, as a column.

    One whose outputs dwarf the others' may hold most of the error, so it is chosen and stands for itself.
    """
    samples = torch.arange(len(observation.inputs[0]))
    outliers = samples[:0]
    if len(samples) > affordable:
        pairs = zip(observation.expected, observation.spreads, strict=True)
        sizes = torch.stack([(y.sub(y.mean()).norm(dim=1) / spread) ** 2 for y, spread in pairs]).sum(0)
        top = sizes.topk(min(math.ceil(affordable / 4), len(samples) - 1))
        outliers = top.indices[top.values > _OUTLYING * sizes.mean()]
    usual = samples[~torch.isin(samples, outliers)]
    few = usual[:: math.ceil(len(usual) / affordable)]
    shares = [*[len(usual) / len(few)] * len(few), *[1.0] * len(outliers)]
    return torch.cat([few, outliers]), torch.tensor(shares, dtype=torch.float64)[:, None]


class _Meter:
    """Adds up each gradient's squares as the backward pass goes by, and keeps no gradient."""

    def __init__(self) -> None:
        self.squares: dict[tuple[int, str], float] = defaultdict(float)  # by node, and by a site's kind

    def run(self, graph: Graph, inputs: Sequence[Tensor], sites: set[tuple[int, str]]) -> list[Tensor]:
        """The judged values."""
        nodes, ends = list(graph.nodes), judged(graph)
        weighted = {at for at, kind in sites if kind == "weight"}
        wide = {
            at: node for at in weighted if isinstance(node := nodes[at], Linear) and _is_wide(node, inputs)
        }
        for at in weighted - wide.keys():
            nodes[at] = self._with_watched_weights(at, nodes[at])
        needed = {*ends, *(node.sources[0] for node in wide.values())}
        values = {}
        for at, value in enumerate(run_graph(Graph(tuple(nodes), graph.outputs), inputs)):
            value.requires_grad_()  # a lookup of whole numbers would have no gradient
            if at in needed:
                values[at] = value
            if (at, "value") in sites:
                live = value > 0 if isinstance(nodes[at], Relu) else None  # zeros come out exact
                self._watch(value, (at, "value"), partial(_value_squares, live))
            if at in wide:
                rows = values[wide[at].sources[0]].detach().reshape(-1, wide[at].geometry.channels)
                self._watch(value, (at, "weight"), partial(_weight_squares, _gram(rows)))
        return [values[at] for at in ends]

    def _with_watched_weights(self, at: int, node: Node) -> Node:
        def watched(weights: Tensor) -> Tensor:
            variable = _variable(weights)
            variable.register_post_accumulate_grad_hook(partial(self._take, (at, "weight")))
            return variable

        if isinstance(node, Linear | Embedding):
            return replace(node, weight=watched(node.weight))
        if isinstance(node, Add) and node.bias is not None:
            return replace(node, bias=watched(node.bias))
        raise TypeError(f"{type(node).__name__} nodes have no weights to round")

    def _watch(self, value: Tensor, site: tuple[int, str], squares: Callable[[Tensor], float]) -> None:
        def add(gradient: Tensor) -> None:
            self.squares[site] += squares(gradient)

        value.register_hook(add)

    def _take(self, site: tuple[int, str], weights: Tensor) -> None:
        gradient, weights.grad = weights.grad, None
        assert gradient is not None
        self.squares[site] += squared_norm(gradient.coalesce().values() if gradient.is_sparse else gradient)


def _is_wide(node: Linear, inputs: Sequence[Tensor]) -> bool:
    """Whether the weight's gradient is more work than the products of the layer's rows with each other."""
    ins, outs = node.geometry.channels, node.geometry.out_channels
    return is_dense(node.geometry) and len(inputs[0]) * node.size // outs * (ins + outs) < ins * outs


def _value_squares(live: Tensor | None, gradient: Tensor) -> float:
    return squared_norm(gradient if live is None else gradient.where(live, 0))


def _weight_squares(source_gram: Tensor, gradient: Tensor) -> float:
    """The squares of G^T X add up to the inner product of G G^T and X X^T."""
    return max(float((_gram(gradient.reshape(len(source_gram), -1)) * source_gram).sum()), 0.0)


def _gram(rows: Tensor) -> Tensor:
    scale = largest(rows) or 1.0  # or float32 might overflow
    rows = rows / scale
    return (rows @ rows.T).double() * scale * scale


def _places(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).view_as(x)


def _variable(x: Tensor) -> Tensor:
    return x.detach().to(torch.promote_types(x.dtype, torch.float32)).requires_grad_()
