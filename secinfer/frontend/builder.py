"""Builds the graph from tensors of any shape, whatever format the model came in.

A secret tensor is a `View`: for each of its elements, the address of an element of some node. Moving
data only moves addresses. A `Gather` appears when a consumer needs an order that no node has.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from secinfer.frontend.graph import (
    Add,
    Argmax,
    Formula,
    Function,
    Gather,
    Graph,
    Input,
    Max,
    Node,
    Origin,
    Relu,
    is_whole,
)

# Element e of node n has the address (n + 1) << 32 | e. The address 0 reads zero, so that torch's own
# zero padding works on addresses.
_ELEMENT_BITS = 32

NOT_FINITE = "a weight or constant is infinite or NaN"


class Refusal(Exception):
    """One operation cannot be lowered. The message says why; the caller knows where."""


@dataclass(frozen=True, eq=False)
class View:
    """A tensor that depends on the model's inputs."""

    addresses: Tensor  # int64, in the tensor's own shape

    @staticmethod
    def zeros(shape: Sequence[int]) -> "View":
        return View(torch.zeros((), dtype=torch.int64).expand(tuple(shape)))

    @staticmethod
    def of(node: int, positions: Tensor) -> "View":
        """The node's elements at `positions`."""
        return View(positions + (node + 1 << _ELEMENT_BITS))

    @property
    def shape(self) -> torch.Size:
        return self.addresses.shape

    @property
    def ndim(self) -> int:
        return self.addresses.ndim

    def moved(self, move: Callable[[Tensor], Tensor]) -> "View":
        return View(move(self.addresses))

    def sources(self) -> list[int]:
        """The nodes that hold its elements, in order."""
        counts = torch.bincount(_in_any_order(self.addresses) >> _ELEMENT_BITS)
        return counts[1:].nonzero().flatten().tolist()

    def redirected(self, places: Mapping[int, "View"]) -> "View":
        """The same view, where each of those nodes gives way to a flat view of its size."""
        addresses, nodes = self.addresses.contiguous().clone(), (self.addresses >> _ELEMENT_BITS) - 1
        for node, place in places.items():
            inside = nodes == node
            addresses[inside] = place.addresses[self.addresses[inside] & (1 << _ELEMENT_BITS) - 1]
        return View(addresses)


class Masked(NamedTuple):
    """Scores, apart from the huge negative number that hides some of them from a softmax."""

    finite: View
    hidden: View  # whole, and positive where that number was added
    fill: float  # the number, or NaN if there were different ones


Operand: TypeAlias = View | Tensor | float
"""A secret value, a weight, or a public number."""


def row_major(shape: Sequence[int]) -> Tensor:
    """Each element's position in a contiguous tensor of this shape."""
    return torch.arange(math.prod(shape)).view(tuple(shape))


@lru_cache(maxsize=256)  # equal layers get the same function, and so share the fit of its table
def formula_of(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Formula:
    return lambda x: operation(x, *args, **kwargs)


def _in_any_order(x: Tensor) -> Tensor:
    """Its elements as they lie in memory, which seldom takes a copy."""
    return x.permute(sorted(range(x.ndim), key=x.stride, reverse=True)).flatten()


def _is_finite(weight: Tensor) -> bool:
    return not weight.numel() or all(map(math.isfinite, (weight.amin(), weight.amax())))


class Builder:
    """Collects nodes. Before lowering one of the model's operations, set its `origin` and `dtypes`."""

    def __init__(self) -> None:
        self.origin = Origin("", "")
        self.dtypes: dict[str, torch.dtype] = {}  # of its tensor arguments, by name
        self._nodes: list[Node] = []
        self._keys: Counter[str] = Counter()
        self._label_nodes: set[int] = set()
        self._whole_nodes: set[int] = set()
        self._boolean_nodes: set[int] = set()
        self._gathers: list[tuple[Tensor, int]] = []
        self._public = WeakIdKeyDictionary()
        self.masks: dict[tuple[int, bool], Masked | None] = {}  # by node, and whether it is negated
        self.masked_gates: set[int] = set()  # each closes only where a mask is added to it

    def node(self, at: int) -> Node:
        return self._nodes[at]

    def flat(self, at: int) -> View:
        return View.of(at, torch.arange(self._nodes[at].size))

    def publish(self, constant: Tensor) -> None:
        """Note that a tensor comes from shapes and the model's code alone, and so is no weight."""
        self._public[constant] = True

    def is_public(self, operand: Operand) -> bool:
        return isinstance(operand, int | float) or (isinstance(operand, Tensor) and operand in self._public)

    def graph(self, outputs: Sequence[View]) -> Graph:
        nodes = tuple(self.node_of(output) for output in outputs)
        return Graph(tuple(self._nodes), nodes)

    def emit(
        self, kind: type[Node], sources: Sequence[int], size: int, *, role: str = "", **fields: Any
    ) -> int:
        """Append a node. Give a `role` to one that only some shapes need, so that others keep their keys."""
        from_labels = [source in self._label_nodes for source in sources]
        if any(from_labels) and not (role == "move" and all(from_labels)):
            raise Refusal("the indices of a maximum can be moved and returned, but not computed with")
        if "weight" in fields and not _is_finite(fields["weight"]):
            raise Refusal(NOT_FINITE)
        if kind is Argmax or any(from_labels):
            self._label_nodes.add(len(self._nodes))
        key = f"{self.origin.key}/{role or kind.__name__.lower()}"
        origin = Origin(f"{key}{self._keys[key] or ''}", self.origin.where)
        self._keys[key] += 1
        node = kind(tuple(sources), size, origin, **fields)
        if role == "move" and self._boolean_nodes.issuperset(sources):
            self._boolean_nodes.add(len(self._nodes))
        if is_whole(node, self._whole_nodes):
            self._whole_nodes.add(len(self._nodes))
        self._nodes.append(node)
        return len(self._nodes) - 1

    def input(self, shape: Sequence[int], dtype: torch.dtype) -> View:
        whole, bounds = not dtype.is_floating_point, (0, 1) if dtype == torch.bool else None
        view = View.of(self.emit(Input, (), math.prod(shape), whole=whole, bounds=bounds), row_major(shape))
        return self.boolean(view) if bounds else view

    def bound_input(self, view: View, high: int) -> None:
        """If the view is all of an input, let its owner refuse what is not from 0 to `high`."""
        if (found := self._covered(view)) and isinstance(node := self._nodes[found[0]], Input):
            self._nodes[found[0]] = replace(node, bounds=(0, min(high, (node.bounds or (0, high))[1])))

    def boolean(self, view: View) -> View:
        """Note that the view holds only 0 and 1."""
        if found := self._covered(view):
            self._boolean_nodes.add(found[0])
        return view

    def holds_booleans(self, view: View) -> bool:
        return self._boolean_nodes.issuperset(view.sources())

    def holds_whole_numbers(self, view: View) -> bool:
        return self._whole_nodes.issuperset(view.sources())

    def holds_labels(self, view: View) -> bool:
        return self._label_nodes.issuperset(view.sources())

    def holds_inputs(self, view: View) -> bool:
        return all(isinstance(self._nodes[source], Input) for source in view.sources())

    def as_permutation(self, view: View) -> tuple[int, Tensor] | None:
        """If the view holds each element of one node once: that node, and each element's position."""
        found = self._covered(view)
        return found if found and found[1].numel() == self._nodes[found[0]].size else None

    def node_of(self, view: View) -> int:
        """A node that holds the view's elements in row-major order."""
        found = self.as_permutation(view)
        if found and torch.equal(found[1], row_major(view.shape)):
            return found[0]
        addresses = view.addresses.reshape(1, view.addresses.numel())
        for earlier, node in self._gathers:
            if torch.equal(earlier, addresses):
                return node
        sources, index = self._index(View(addresses))
        node = self.emit(Gather, sources, index.shape[1], role="move", index=index)
        self._gathers.append((addresses, node))
        return node

    def elementwise(self, kind: type[Node], *views: View, **fields: Any) -> View:
        """A node that works element by element on the views, broadcast together."""
        if len(views) == 1 and (found := self._covered(views[0])):
            source, positions = found  # once for each element, however often the view repeats it
            return View.of(self.emit(kind, [source], self._nodes[source].size, **fields), positions)
        broadcast = torch.broadcast_tensors(*(view.addresses for view in views))
        sources, positions = self._align(list(map(View, broadcast)))
        return View.of(self.emit(kind, sources, positions.numel(), **fields), positions)

    def relu(self, view: View) -> View:
        return self.elementwise(Relu, view)

    def function(self, view: View, formula: Formula, *, increasing: bool = False) -> View:
        return self.elementwise(Function, view, formula=formula, increasing=increasing)

    def combine(self, views: Sequence[View], coefficients: Sequence[float]) -> View:
        """The sum of the views, broadcast together, each times a public number."""
        broadcast = torch.broadcast_tensors(*(view.addresses for view in views))
        pairs = zip(broadcast, coefficients, strict=True)
        terms = [(View(term), float(c)) for term, c in pairs if c != 0 and term.numel() and term.amax()]
        if not terms:
            return View.zeros(broadcast[0].shape)
        kept, factors = zip(*terms, strict=True)
        if factors == (1,):
            return terms[0][0]
        return self.elementwise(Add, *kept, coefficients=factors, bias=None)

    def total(self, terms: View, factor: float = 1.0) -> View:
        """The sum over the first axis, times a positive factor."""
        if len(terms.addresses) == 1 and factor == 1:
            return View(terms.addresses[0])
        sources, index = self._index(terms)
        node = self.emit(Gather, sources, index.shape[1], role="sum", index=index, factor=factor)
        return View.of(node, row_major(terms.shape[1:]))

    def maximum(self, ways: View, role: str = "") -> View:
        """The maximum over the first axis."""
        if len(ways.addresses) == 1:
            return View(ways.addresses[0])
        sources, index = self._index(self._in_one_node(ways))
        node = self.emit(Max, sources, index.shape[1], role=role, index=index)
        return View.of(node, row_major(ways.shape[1:]))

    def argmax(self, ways: View, labels: Tensor | None = None) -> View:
        """The label of the maximum over the first axis. By default that is its position."""
        sources, index = self._index(self._in_one_node(ways))
        labels = torch.arange(len(index))[:, None] if labels is None else labels.reshape(index.shape)
        labels = labels.expand(index.shape).int().contiguous()
        node = self.emit(Argmax, sources, index.shape[1], index=index, labels=labels)
        return View.of(node, row_major(ways.shape[1:]))

    def _covered(self, view: View) -> tuple[int, Tensor] | None:
        """If the view holds all of one node and nothing else: that node, and each element's position."""
        if view.addresses.numel() == 0:
            return None
        low, high = (int(bound) for bound in _in_any_order(view.addresses).aminmax())
        node = (low >> _ELEMENT_BITS) - 1
        if node < 0 or not view.addresses.numel() >= high - low + 1 == self._nodes[node].size:
            return None
        positions = view.addresses - low
        seen = torch.zeros(high - low + 1, dtype=torch.uint8).scatter_(0, _in_any_order(positions), 1)
        return (node, positions) if seen.min() else None

    def _align(self, views: Sequence[View]) -> tuple[list[int], Tensor]:
        """Nodes that hold views of one shape in a common order, and each element's position in them."""
        shape = views[0].shape
        if own_orders := [found for view in views if (found := self.as_permutation(view))]:
            # The newest node's order is the likeliest to suit the next layer too.
            positions = max(own_orders, key=lambda found: found[0])[1]
        elif len(shape) == 4:
            positions = row_major((shape[0], *shape[2:], shape[1])).movedim(-1, 1)  # as convolutions want
        else:
            positions = row_major(shape)
        order = positions.flatten()
        ordered = [torch.empty_like(order).scatter_(0, order, view.addresses.flatten()) for view in views]
        return [self.node_of(View(addresses)) for addresses in ordered], positions

    def _in_one_node(self, view: View) -> View:
        if len(view.sources()) <= 1:
            return view
        distinct, positions = view.addresses.unique(return_inverse=True)
        return View.of(self.node_of(View(distinct)), positions)

    def _index(self, terms: View) -> tuple[list[int], Tensor]:
        """The view's sources, and its [terms, size] index into them when they are joined end to end."""
        sources = terms.sources() or [0]  # even a node of zeros takes its sample count from a source
        starts = torch.full((sources[-1] + 2,), -1)
        start = 0
        for source in sources:
            starts[source + 1] = start
            start += self._nodes[source].size
        addresses = terms.addresses.reshape(terms.shape[0], math.prod(terms.shape[1:]))
        index = starts[addresses >> _ELEMENT_BITS] + (addresses & (1 << _ELEMENT_BITS) - 1)
        return sources, index.int().contiguous()
