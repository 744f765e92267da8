"""The small float graph that every model is lowered to.

A node's value is a [samples, size] tensor, and no node mixes samples. Nodes name their sources by
position in `Graph.nodes`, and come after them. `weight` and `bias` are secret; all else is public.
"""

from collections.abc import Callable
from dataclasses import dataclass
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
    bias: Tensor | None  # 1-D, repeated to fill `size`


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
class Function(Node):
    formula: Formula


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
