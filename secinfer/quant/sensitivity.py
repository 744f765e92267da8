"""How much each rounding matters to the outputs, from one backward pass.

Rounding to a unit u adds noise of variance u^2 / 12 to each number. For random signs v, the squared
gradient of v . y is on average the squared norm of that number's effect on y (Hutchinson's estimator).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from secinfer.frontend.evaluate import run_graph
from secinfer.frontend.graph import Add, Embedding, Graph, Linear, Node, Relu
from secinfer.quant.calibration import Observation, judged, spread
from secinfer.quant.lower import Rounding

_MOST_SAMPLES = 256
_MOST_ELEMENTS = 1 << 25  # the backward pass keeps every value
_FEWEST_OUTPUTS = 64  # fewer signs than this make a noisy estimate


@torch.inference_mode(False)
@torch.enable_grad()
def noise_gains(observation: Observation, roundings: Sequence[Rounding]) -> list[float]:
    """For each rounding, the g for which a unit u adds g u^2 to the squared relative error."""
    total = len(observation.inputs[0])
    affordable = _MOST_ELEMENTS // sum(node.size for node in observation.graph.nodes)
    stride = math.ceil(total / max(1, min(_MOST_SAMPLES, affordable)))
    inputs = [
        x[::stride].to(torch.promote_types(x.dtype, torch.float32), copy=True) for x in observation.inputs
    ]
    graph = Graph(tuple(map(_differentiable, observation.graph.nodes)), observation.graph.outputs)
    values = list(run_graph(graph, [x.requires_grad_() for x in inputs]))
    outputs = [values[at] for at in judged(graph)]
    rounded = [values[r.node] if r.site.kind == "value" else _weights(graph.nodes[r.node]) for r in roundings]

    signs = torch.Generator().manual_seed(0)  # no secret, and the same plan every time
    probes = min(8, math.ceil(_FEWEST_OUTPUTS / sum(y.numel() for y in outputs)))
    gains = [0.0] * len(roundings)
    for _ in range(probes):
        directions = [
            (torch.randint(2, y.shape, generator=signs, dtype=y.dtype) * 2 - 1) / spread(expected)
            for y, expected in zip(outputs, observation.expected, strict=True)
        ]
        gradients = torch.autograd.grad(
            outputs, rounded, directions, retain_graph=True, materialize_grads=True
        )
        for at, (rounding, gradient) in enumerate(zip(roundings, gradients, strict=True)):
            if isinstance(graph.nodes[rounding.node], Relu):
                gradient = gradient * (values[rounding.node] > 0)  # zeros come out exact
            gains[at] += float(torch.linalg.vector_norm(gradient, dtype=torch.float64)) ** 2
    # A gradient that overflowed says no more than one that is zero.
    return [gain * total / len(inputs[0]) / probes / 12 if math.isfinite(gain) else 0.0 for gain in gains]


def _differentiable(node: Node) -> Node:
    if isinstance(node, Linear | Embedding):
        return replace(node, weight=_variable(node.weight))
    if isinstance(node, Add) and node.bias is not None:
        return replace(node, bias=_variable(node.bias))
    return node


def _variable(weights: Tensor) -> Tensor:
    return weights.detach().to(torch.promote_types(weights.dtype, torch.float32)).requires_grad_()


def _weights(node: Node) -> Tensor:
    weights = (
        node.weight if isinstance(node, Linear | Embedding) else node.bias if isinstance(node, Add) else None
    )
    assert weights is not None, "only weights and biases are rounded as weights"
    return weights
