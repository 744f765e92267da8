"""Merges scales and biases into neighbouring linear maps, and drops the nodes that nothing needs."""

from collections import Counter
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from secinfer.frontend.evaluate import is_per_channel, trailing_padding
from secinfer.frontend.fuse import fuse
from secinfer.frontend.graph import Add, Embedding, Gather, Graph, Input, Linear, Node, Origin
from secinfer.frontend.ranking import ranked_early


@dataclass(frozen=True)
class _Affine:
    """x * scale + bias, where each is a float64 vector that repeats to fill x."""

    scale: Tensor | None
    bias: Tensor | None

    def over(self, channels: int) -> "_Affine | None":
        """The same map with one entry for each channel, if it repeats that often."""
        parts = (self.scale, self.bias)
        if any(part is not None and channels % len(part) for part in parts):
            return None
        return _Affine(*(None if part is None else part.repeat(channels // len(part)) for part in parts))


def fold(graph: Graph, dtype: torch.dtype) -> Graph:
    """An equivalent graph with fewer nodes, whose weights are contiguous and of `dtype`."""
    graph = ranked_early(fuse(Graph(tuple(map(_not_empty, graph.nodes)), graph.outputs).pruned()))
    # Backward first: unlike the other direction it is exact whatever the padding.
    for merge in (_into_earlier, _into_later):
        graph = graph.pruned()
        uses = Counter([*graph.outputs, *(source for node in graph.nodes for source in node.sources)])
        nodes = list(graph.nodes)
        for at, node in enumerate(graph.nodes):
            while len(node.sources) == 1 and uses[node.sources[0]] == 1:
                merged = merge(nodes[node.sources[0]], node)
                if merged is None:
                    break
                nodes[at] = node = merged
        graph = Graph(tuple(nodes), graph.outputs)
    graph = graph.pruned()
    return Graph(tuple(_cast(node, dtype) for node in graph.nodes), graph.outputs)


def _not_empty(node: Node) -> Node:
    """A zero stands in for a value with no elements, so that nothing further on need think of those."""
    if node.size:
        return node
    if isinstance(node, Input):
        return replace(node, size=1)
    return Gather((0,), 1, node.origin, torch.full((1, 1), -1, dtype=torch.int32))


def _into_earlier(linear: Node, follower: Node) -> Linear | None:
    if not isinstance(linear, Linear) or not (affine := _as_affine(follower, linear.geometry.out_channels)):
        return None
    weight, bias = linear.weight, linear.bias
    if affine.scale is not None:
        weight = weight * affine.scale.view(-1, 1, 1, 1)
        bias = None if bias is None else bias * affine.scale
    # A key names a value, and this is now the follower's.
    origin = Origin(follower.origin.key, linear.origin.where)
    return replace(linear, origin=origin, weight=weight, bias=_sum(bias, affine.bias))


def _into_later(leader: Node, linear: Node) -> Linear | None:
    if not isinstance(linear, Linear) or not (affine := _as_affine(leader, linear.geometry.channels)):
        return None
    geometry = linear.geometry
    if affine.bias is not None and max(*geometry.padding, *trailing_padding(geometry)) > 0:
        return None  # the padding is zero after the bias, not before it

    def times(vector: Tensor) -> Tensor:
        by_group = linear.weight.reshape(geometry.groups, -1, geometry.weight_shape[-1])
        return (by_group * vector.view(geometry.groups, 1, -1)).reshape(geometry.weight_shape)

    weight = linear.weight if affine.scale is None else times(affine.scale)
    bias = None if affine.bias is None else times(affine.bias).sum((1, 2, 3))
    return replace(linear, sources=leader.sources, weight=weight, bias=_sum(linear.bias, bias))


def _as_affine(node: Node, channels: int) -> _Affine | None:
    """The node as one scale and one bias for each of `channels`, if that is all that it does."""
    if isinstance(node, Linear) and is_per_channel(node.geometry):
        return _Affine(node.weight.flatten().double(), node.bias).over(channels)
    if isinstance(node, Add) and len(node.sources) == 1:
        scale = None if node.coefficients == (1,) else torch.tensor(node.coefficients, dtype=torch.float64)
        return _Affine(scale, None if node.bias is None else node.bias.double()).over(channels)
    return None


def _sum(left: Tensor | None, right: Tensor | None) -> Tensor | None:
    if left is None or right is None:
        return right if left is None else left
    return left + right


def _cast(node: Node, dtype: torch.dtype) -> Node:
    def cast(weights: Tensor) -> Tensor:
        keeps_whole = not (weights.is_floating_point() or isinstance(node, Linear))
        return weights.to(torch.int64 if keeps_whole else dtype).contiguous()

    if isinstance(node, Linear | Embedding):
        node = replace(node, weight=cast(node.weight))
    if isinstance(node, Linear | Add) and node.bias is not None:
        node = replace(node, bias=cast(node.bias))
    return node
