"""Takes each argmax before any function that keeps the order, such as a sigmoid or a softmax.

That costs less, and scores that saturate would tie once they are rounded.
"""

from dataclasses import replace

from secinfer.frontend.graph import Argmax, Function, Graph, LogSoftmax, Node, Softmax


def ranked_early(graph: Graph) -> Graph:
    nodes = list(graph.nodes)
    for at, node in enumerate(graph.nodes):
        while isinstance(node, Argmax) and _keeps_order(scores := graph.nodes[node.sources[0]], node):
            nodes[at] = node = replace(node, sources=scores.sources)
    return Graph(tuple(nodes), graph.outputs)


def _keeps_order(scores: Node, argmax: Argmax) -> bool:
    if len(scores.sources) != 1 or (argmax.index < 0).any():  # a mask, or a zero among the candidates
        return False
    if isinstance(scores, Softmax | LogSoftmax):
        rows = argmax.index // scores.length
        return bool((rows == rows[0]).all())
    return isinstance(scores, Function) and scores.increasing
