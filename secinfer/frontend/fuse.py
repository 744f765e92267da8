"""Fuses each chain of elementwise nodes on one value into one function, if it needs a table anyway.

Only public numbers can enter a table, so a weight ends a chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from secinfer.frontend.evaluate import evaluate
from secinfer.frontend.graph import Add, Function, Graph, Node, NotNegative, Product, Relu


@dataclass(frozen=True, eq=False)
class _Chain:
    """The formula of some nodes, by position and in order, that read only each other and the root."""

    root: int
    links: Sequence[tuple[int, Node]]

    def __call__(self, x: Tensor) -> Tensor:
        values = {self.root: x.reshape(-1, 1)}
        for at, node in self.links:
            values[at] = evaluate(node, [values[source] for source in node.sources])
        return values[self.links[-1][0]].reshape(x.shape)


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
            chain = [(link, replace(graph.nodes[link], size=1)) for link in sorted(links[at])]
            nodes[at] = Function((roots[at],), node.size, node.origin, _Chain(roots[at], chain))
    return Graph(tuple(nodes), graph.outputs)


def _is_link(node: Node) -> bool:
    if isinstance(node, Add):
        return node.bias is None or (node.public and len(node.bias) == 1)
    return isinstance(node, Function | Relu | NotNegative | Product)
