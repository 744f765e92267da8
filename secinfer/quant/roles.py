"""What the readers of a node's value need of it."""

from secinfer.frontend import graph as real


def exact_values(graph: real.Graph) -> set[int]:
    """The whole numbers that must not be rounded: those that are compared, choose, index or are returned."""
    whole: set[int] = set()
    for at, node in enumerate(graph.nodes):
        if real.is_whole(node, whole):
            whole.add(at)
    exact = whole.intersection(graph.outputs)
    for at, node in reversed(list(enumerate(graph.nodes))):
        if isinstance(node, real.NotNegative | real.Embedding) or (at in exact and not real.is_zero(node)):
            exact.update(whole.intersection(node.sources))
        elif isinstance(node, real.Gate):
            exact.update(whole.intersection(node.sources[:1]))
        elif isinstance(node, real.Softmax):
            exact.update(node.sources[1:])
    return exact


def sharp_values(graph: real.Graph) -> set[int]:
    """The nodes that must have no blur, since what reads them may jump, or be undefined, below zero."""
    sharp: set[int] = set()
    for at, node in reversed(list(enumerate(graph.nodes))):
        passes_on = isinstance(node, real.Add | real.Gather | real.Max | real.Product | real.MatrixProduct)
        if at in sharp if passes_on else not isinstance(node, real.Linear | real.Relu):
            sharp.update(node.sources)
    return sharp


def early_rescales(graph: real.Graph) -> set[int]:
    """The gathers that spread a value out to be multiplied. It costs less to rescale their sources."""
    kinds = real.Linear | real.Product | real.MatrixProduct | real.Softmax
    products = (node for node in graph.nodes if isinstance(node, kinds))
    return {
        at
        for at in {source for node in products for source in node.sources}
        if isinstance(node := graph.nodes[at], real.Gather)
        and len(node.index) == 1
        and node.size >= 2 * sum(graph.nodes[source].size for source in node.sources)
    }
