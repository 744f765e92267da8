"""Fuses each chain of elementwise nodes on one value into one function, if it needs a table anyway.

Only public numbers can enter a table, so a weight ends a chain.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from secinfer.frontend.evaluate import evaluate
from secinfer.frontend.graph import Add, Function, Graph, Node, NotNegative, Product, Relu


class _Chain:
    """The formula of some nodes that read only each other and a root. Equal chains share a fit."""

    def __init__(self, graph: Graph, root: int, links: Sequence[int]) -> None:
        places = {at: place for place, at in enumerate((root, *links))}
        nodes = (graph.nodes[at] for at in links)
        self._links = [replace(x, sources=tuple(places[at] for at in x.sources), size=1) for x in nodes]
        self._meaning = tuple(map(_meaning, self._links))

    def __call__(self, x: Tensor) -> Tensor:
        values = [x.reshape(-1, 1)]
        for node in self._links:
            values.append(evaluate(node, [values[source] for source in node.sources]))
        return values[-1].reshape(x.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Chain) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash(self._meaning)


def fuse(graph: Graph) -> Graph:
    """The links that were fused stay, for whatever else reads them."""
    roots: dict[int, int] = {}
    links: dict[int, set[int]] = {}
    tabled: set[int] = set()
    nodes = list(graph.nodes)
    for at, node in enumerate(graph.nodes):
        if not _is_link(node) or len(found := {roots.get(source, source) for source in node.sources}) > 1:
            continue
        roots[at] = found.pop()
        links[at] = {at}.union(*(links.get(source, ()) for source in node.sources))
        # A comparison's result must stay exactly 0 or 1, which no table promises.
        if isinstance(node, Function) or (
            tabled.intersection(node.sources) and not isinstance(node, NotNegative)
        ):
            tabled.add(at)
            chain = _Chain(graph, roots[at], sorted(links[at]))
            increasing = all(_increases(graph.nodes[link]) for link in links[at])
            nodes[at] = Function((roots[at],), node.size, node.origin, chain, increasing)
    return Graph(tuple(nodes), graph.outputs)


def _is_link(node: Node) -> bool:
    if isinstance(node, Add):
        return node.bias is None or (node.public and len(node.bias) == 1)
    return isinstance(node, Function | Relu | NotNegative | Product)


def _increases(link: Node) -> bool:
    if isinstance(link, Add):
        return min(link.coefficients) > 0
    return isinstance(link, Function) and link.increasing


def _meaning(link: Node) -> tuple[object, ...]:
    """All that decides a link's value."""
    if isinstance(link, Add):
        return link.sources, link.coefficients, None if link.bias is None else link.bias.item()
    return link.sources, link.formula if isinstance(link, Function) else type(link)
