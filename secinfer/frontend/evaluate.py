"""What each node of the graph means in floating point."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.graph import (
    Add,
    Argmax,
    Embedding,
    Empty,
    Function,
    Gate,
    Gather,
    Graph,
    Input,
    Linear,
    LogSoftmax,
    MatrixProduct,
    Max,
    Node,
    Normalize,
    NotNegative,
    Product,
    Relu,
    Softmax,
)
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import gather_terms, ring_for


def evaluate(node: Node, sources: Sequence[Tensor]) -> Tensor:
    """The node's [samples, size] value, in its sources' dtype. Gradients reach sources and weights."""
    match node:
        case Linear():
            return _linear(node, sources[0])
        case Add():
            return _add(node, sources)
        case Gather():
            terms = _read(sources, node.index)
            total = terms[:, 0] if len(node.index) == 1 else terms.sum(1)
            return total if node.factor == 1 else total * node.factor
        case Relu():
            return sources[0].relu()
        case NotNegative():
            return _not_negative(sources[0])
        case Gate():
            return sources[0] * sources[1].where(sources[1].isfinite() | (sources[0] != 0), 0)
        case Product():
            return sources[0] * sources[1]
        case MatrixProduct():
            left = sources[0].reshape(-1, node.rows, node.depth)
            return (left @ sources[1].reshape(-1, node.depth, node.columns)).view(-1, node.size)
        case Embedding():
            return _embedding(node, sources[0])
        case Softmax():
            return _softmax(node, *(x.unflatten(1, (-1, node.length)) for x in sources)).flatten(1)
        case LogSoftmax():
            return sources[0].reshape(-1, node.length).log_softmax(1).view(-1, node.size)
        case Normalize():
            rows, factors = normalizing(node, sources[0])
            return (rows * factors).flatten(1)
        case Function():
            return _function(node, sources[0])
        case Max():
            return _read(sources, node.index).amax(1)
        case Argmax():
            ways = _read(sources, node.index)
            losers = ways < ways.amax(1, keepdim=True)
            return torch.where(losers, node.labels.max(), node.labels).amin(1).to(ways.dtype)
    raise TypeError(f"{type(node).__name__} nodes are not computed from sources")


def run_graph(graph: Graph, inputs: Sequence[Tensor]) -> Iterator[Tensor]:
    """Each node's value in turn. Values are let go once nothing needs them."""
    dtype = torch.float64 if any(x.dtype == torch.float64 for x in inputs) else torch.float32
    last_use = {source: at for at, node in enumerate(graph.nodes) for source in node.sources}
    values: dict[int, Tensor] = {}
    for at, node in enumerate(graph.nodes):
        value = inputs[at] if isinstance(node, Input) else evaluate(node, [values[s] for s in node.sources])
        values[at] = value.to(dtype)
        yield values[at]
        for source in {source for source in node.sources if last_use[source] == at}:
            del values[source]


def evaluate_graph(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The graph's outputs, given one [samples, size] tensor for each `Input`."""
    values = {at: value for at, value in enumerate(run_graph(graph, inputs)) if at in graph.outputs}
    return [values[output] for output in graph.outputs]


def trailing_padding(geometry: Geometry) -> tuple[int, int]:
    """How far the taps reach below and to the right of the input. Negative if they stop short."""
    sizes = (geometry.height, geometry.width)
    outputs = (geometry.out_height, geometry.out_width)
    below, right = (
        (outputs[axis] - 1) * geometry.stride[axis]
        + (geometry.kernel[axis] - 1) * geometry.dilation[axis]
        - geometry.padding[axis]
        - (sizes[axis] - 1)
        for axis in range(2)
    )
    return below, right


def is_per_channel(geometry: Geometry) -> bool:
    """Whether the map only multiplies each channel by a weight of its own."""
    return _is_pointwise(geometry) and geometry.groups == geometry.channels == geometry.out_channels


def is_dense(geometry: Geometry) -> bool:
    """Whether the map multiplies each pixel by one matrix."""
    return _is_pointwise(geometry) and geometry.groups == 1


def normalizing(node: Normalize, x: Tensor) -> tuple[Tensor, Tensor]:
    """The source's rows, centered if need be, and what each is multiplied by."""
    rows = x.unflatten(1, (-1, node.length))
    if node.centered:
        rows = rows - rows.mean(2, keepdim=True)
    squares = rows.square().mean(2, keepdim=True)
    if rows.requires_grad:
        rows = rows * (squares > 0)  # a row of zeros comes out exact
    return rows, (squares + node.epsilon).rsqrt()


def _is_pointwise(geometry: Geometry) -> bool:
    same_size = (geometry.height, geometry.width) == (geometry.out_height, geometry.out_width)
    return same_size and geometry.kernel == geometry.stride == (1, 1) and geometry.padding == (0, 0)


def _linear(node: Linear, source: Tensor) -> Tensor:
    geometry = node.geometry
    weight = node.weight.to(source.dtype)
    bias = None if node.bias is None else node.bias.to(source.dtype)
    pixels = source.reshape(len(source), geometry.height, geometry.width, geometry.channels)
    if is_per_channel(geometry):
        result = pixels * weight.flatten() if bias is None else torch.addcmul(bias, pixels, weight.flatten())
    elif is_dense(geometry):
        result = F.linear(pixels, weight.flatten(1), bias)
    else:
        result = _convolve(geometry, pixels, weight, bias)
    return result.flatten(1)


def _convolve(geometry: Geometry, pixels: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # torch pads both sides alike, so add what is missing at the far side and drop any surplus.
    below, right = (
        max(far - near, 0) for far, near in zip(trailing_padding(geometry), geometry.padding, strict=True)
    )
    if below or right:
        pixels = F.pad(pixels, (0, 0, 0, right, 0, below))
    pixels, weight = pixels.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    if pixels.requires_grad and geometry.kernel == (1, 1):
        # oneDNN's channels-last backward pass overruns a buffer on strided 1x1 layers with few channels.
        pixels, weight = (x.clone(memory_format=torch.contiguous_format) for x in (pixels, weight))
    result = F.conv2d(
        pixels, weight, bias, geometry.stride, geometry.padding, geometry.dilation, geometry.groups
    )
    return result.permute(0, 2, 3, 1)[:, : geometry.out_height, : geometry.out_width]


def _add(node: Add, sources: Sequence[Tensor]) -> Tensor:
    total = sources[0] if node.coefficients[0] == 1 else sources[0] * node.coefficients[0]
    for source, coefficient in zip(sources[1:], node.coefficients[1:], strict=True):
        total = total.add(source, alpha=coefficient)
    if node.bias is None:
        return total
    rows = total.reshape(len(total), node.size // len(node.bias), len(node.bias))
    return (rows + node.bias.to(total.dtype)).flatten(1)


def _embedding(node: Embedding, tokens: Tensor) -> Tensor:
    known = tokens.detach().long().clamp(0, len(node.weight) - 1)
    rows = F.embedding(known, node.weight, sparse=True).to(tokens.dtype)
    return rows.masked_fill((known != tokens)[..., None], torch.nan).flatten(1)


def _softmax(node: Softmax, scores: Tensor, hidden: Tensor | None = None) -> Tensor:
    if hidden is None:
        return scores.softmax(2)
    empty = (hidden > 0).all(2, keepdim=True)
    shares = scores.masked_fill((hidden > 0) & ~empty, -torch.inf).softmax(2)
    fillers = {Empty.ZEROS: 0.0, Empty.UNIFORM: 1 / node.length, Empty.UNDEFINED: torch.nan}
    return shares.masked_fill(empty, fillers[node.empty])


def _not_negative(x: Tensor) -> Tensor:
    """Its gradient is a steep ramp's, since noise in the values near zero does change the result."""
    step = (x >= 0).to(x.dtype)
    if not x.requires_grad:
        return step
    ramp = (x * (128 / (float(x.detach().abs().max()) or 1.0))).clamp(-0.5, 0.5)
    return step + (ramp - ramp.detach())


def _function(node: Function, x: Tensor) -> Tensor:
    if not x.requires_grad:
        return node.formula(x)
    # One square root of zero would otherwise spoil the gradients of every layer before it.
    x = x.view_as(x)
    x.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
    y = node.formula(x)
    return y if y.requires_grad else y + 0 * x


def _read(sources: Sequence[Tensor], index: Tensor) -> Tensor:
    """The [samples, terms, size] elements that `index` names in the joined sources."""
    joined = sources[0] if len(sources) == 1 else torch.cat(list(sources), 1)
    if not joined.requires_grad:  # moving bits is all the same to the ring's kernel
        words = joined.contiguous().view(ring_for(8 * joined.element_size()))
        return gather_terms(words, index.contiguous()).view(joined.dtype)
    positions = index.flatten().long()
    if index.min() < 0:
        joined, positions = F.pad(joined, (1, 0)), positions + 1
    return joined.gather(1, positions.expand(len(joined), -1)).view(len(joined), *index.shape)
