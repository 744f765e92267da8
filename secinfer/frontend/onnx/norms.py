"""Finds the LayerNorms and RMSNorms that exporters spell out before opsets 17 and 23.

A norm's own lowering copes with any range of variances, which a chain of squares and roots does not.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

_EPSILONS = np.array([float(f"1e-{digits}") for digits in range(3, 13)], np.float32)  # never learned


def with_norms(
    nodes: Sequence[onnx.NodeProto], constants: Mapping[str, NDArray[Any]]
) -> list[onnx.NodeProto]:
    """Each norm's last node gives way to the whole norm. The others stay, for whatever else reads them."""
    graph = _Graph(nodes, constants)
    return [next(graph.norms(node), node) for node in nodes]


class _Graph:
    """Each method yields what a value is made of, if it has that form."""

    def __init__(self, nodes: Sequence[onnx.NodeProto], constants: Mapping[str, NDArray[Any]]) -> None:
        self._makers = {name: node for node in nodes for name in node.output if not node.domain}
        self._constants = constants

    def norms(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        for x, root in self._quotients(node.output[0]):
            for epsilon in self._root_mean_square(root, x):
                centered = [y for y, mean in self._inputs(x, "Sub") if y in self._averaged(mean)]
                kind, source = ("LayerNormalization", centered[0]) if centered else ("RMSNormalization", x)
                yield helper.make_node(kind, [source], node.output, node.name, epsilon=epsilon)

    def _quotients(self, name: str) -> Iterator[Sequence[str]]:
        yield from self._inputs(name, "Div")
        for x, inverse in self._inputs(name, "Mul"):
            yield from ((x, root) for (root,) in self._inputs(inverse, "Reciprocal"))
            yield from ((x, root) for one, root in self._inputs(inverse, "Div") if self._number(one) == 1)

    def _root_mean_square(self, name: str, x: str) -> Iterator[float]:
        """Its epsilon."""
        for (total,) in self._inputs(name, "Sqrt"):
            for mean, small in self._inputs(total, "Add"):
                epsilon = self._number(small)
                if np.float32(epsilon) in _EPSILONS and any(
                    self._is_square(y, x) for y in self._averaged(mean)
                ):
                    yield epsilon

    def _is_square(self, name: str, x: str) -> bool:
        is_power = any(base == x and self._number(p) == 2 for base, p in self._inputs(name, "Pow"))
        return is_power or [x, x] in self._inputs(name, "Mul")

    def _averaged(self, name: str) -> Iterator[str]:
        """Along the last axis, which is kept."""
        for x, *axes in self._inputs(name, "ReduceMean"):
            keeps = all(option.i for option in self._makers[name].attribute if option.name == "keepdims")
            if keeps and axes and axes[0] in self._constants and self._constants[axes[0]].tolist() == [-1]:
                yield x

    def _inputs(self, name: str, kind: str) -> Iterator[list[str]]:
        if (node := self._makers.get(name)) and node.op_type == kind:
            yield list(node.input)
            if kind in ("Add", "Mul"):
                yield list(node.input)[::-1]

    def _number(self, name: str) -> float:
        value = self._constants.get(name)
        return np.nan if value is None or value.ndim else float(value)
