"""The small float graph that every model is lowered to.

A node's value is a [samples, size] tensor, and no node mixes samples. Nodes name their sources by
position in `Graph.nodes`, and come after them. `weight` and `bias` are secret; all else is public.
"""

import enum
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import TypeAlias

from torch import Tensor

from secinfer.ops.geometry import Geometry

Formula: TypeAlias = Callable[[Tensor], Tensor]
"""A function that treats each element alone. It is public, so it must hold no weight."""


@dataclass(frozen=True)
class Origin:
    """Where in the model a node comes from."""

    key: str  # unique in the graph, and the same when the model is traced again at another shape
    where: str  # for messages: the module's path and the source line


@dataclass(frozen=True, eq=False)
class Node:
    sources: tuple[int, ...]
    size: int
    origin: Origin


@dataclass(frozen=True, eq=False)
class Input(Node):
    """One of the model's tensor arguments. Inputs come first in the graph, in the arguments' order."""

    whole: bool = False  # its type holds only whole numbers
    bounds: tuple[int, int] | None = None  # the model accepts nothing else


@dataclass(frozen=True, eq=False)
class Linear(Node):
    """A convolution, a dense layer, or a product with one weight for each channel."""

    geometry: Geometry
    weight: Tensor  # geometry.weight_shape
    bias: Tensor | None  # [out_channels]


@dataclass(frozen=True, eq=False)
class Add(Node):
    """The sum of one or more sources, each times a public number, plus a bias."""

    coefficients: tuple[float, ...]
    bias: Tensor | None  # 1-D, repeated to fill `size`; of an integer type if it is known to be whole
    public: bool = False  # the bias comes from the model's code, and from no weight


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """out[i] = factor * sum over t of joined[index[t, i]], where `joined` is the sources end to end.

    One term moves data; more pool it. An index of -1 reads zero.
    """

    index: Tensor  # int32 [terms, size]
    factor: float = 1.0  # positive


@dataclass(frozen=True, eq=False)
class Relu(Node):
    pass


@dataclass(frozen=True, eq=False)
class NotNegative(Node):
    """1 where the source is at least zero, and 0 elsewhere."""


@dataclass(frozen=True, eq=False)
class Product(Node):
    """Two values of one size, multiplied element by element."""


@dataclass(frozen=True, eq=False)
class Gate(Product):
    """The first source is 0 or 1. Where it is 0, the second need not be finite."""


@dataclass(frozen=True, eq=False)
class MatrixProduct(Node):
    """[matrices, rows, depth] times [matrices, depth, columns]."""

    matrices: int
    rows: int
    depth: int
    columns: int


@dataclass(frozen=True, eq=False)
class Function(Node):
    formula: Formula
    increasing: bool = False  # strictly, and defined everywhere


@dataclass(frozen=True, eq=False)
class Embedding(Node):
    """For each element of the source, which is whole, that row of the weight."""

    weight: Tensor  # [tokens, channels]; of an integer type if it is known to be whole


class Empty(enum.Enum):
    """What a softmax gives for a row in which everything is hidden."""

    ZEROS = enum.auto()
    UNIFORM = enum.auto()
    UNDEFINED = enum.auto()


@dataclass(frozen=True, eq=False)
class Softmax(Node):
    """Along rows of `length`. A second source, which is whole, hides the elements where it is positive."""

    length: int
    empty: Empty = Empty.UNDEFINED


@dataclass(frozen=True, eq=False)
class LogSoftmax(Node):
    length: int


@dataclass(frozen=True, eq=False)
class Normalize(Node):
    """Along rows of `length`: x / sqrt(mean(x^2) + epsilon), after taking off the mean if `centered`."""

    length: int
    epsilon: float
    centered: bool


@dataclass(frozen=True, eq=False)
class Max(Node):
    """out[i] = max over t of source[index[t, i]]. An index of -1 reads zero."""

    index: Tensor  # int32 [ways, size]


@dataclass(frozen=True, eq=False)
class Argmax(Node):
    """labels[t, i] for the t that wins `Max`; the smallest such label on a tie.

    Its value is an integer, and goes only to the outputs, directly or through one-term gathers.
    """

    index: Tensor  # int32 [ways, size]
    labels: Tensor  # int32 [ways, size], not negative


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def pruned(self) -> "Graph":
        """Without the nodes that no output needs."""
        live = set(self.outputs)
        for at, node in reversed(list(enumerate(self.nodes))):
            if at in live or isinstance(node, Input):
                live.update((at, *node.sources))
        moved_to = {old: new for new, old in enumerate(sorted(live))}
        kept = (self.nodes[old] for old in moved_to)
        nodes = (replace(node, sources=tuple(moved_to[source] for source in node.sources)) for node in kept)
        return Graph(tuple(nodes), tuple(moved_to[output] for output in self.outputs))


def is_zero(node: Node) -> bool:
    """Whether the node reads nothing. It has a source only to count the samples."""
    return isinstance(node, Gather) and not (node.index >= 0).any()


def is_whole(node: Node, whole: Container[int]) -> bool:
    """Whether the node's structure shows that it holds whole numbers, given the earlier nodes that do."""
    inherited = all(source in whole for source in node.sources)
    match node:
        case Input():
            return node.whole
        case Gather():
            return (inherited and node.factor == 1) or is_zero(node)
        case Add():
            whole_bias = node.bias is None or not node.bias.is_floating_point()
            return inherited and whole_bias and all(c.is_integer() for c in node.coefficients)
        case Embedding():
            return not node.weight.is_floating_point()
        case Relu() | Product() | MatrixProduct() | Max():
            return inherited
    return isinstance(node, NotNegative)
