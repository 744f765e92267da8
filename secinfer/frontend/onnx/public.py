"""Decides which of a file's constants are public. All others are weights.

A file does not say which numbers were learned: exporters put both kinds in initializers and in Constant
nodes. So a constant is public only for its use, or for being one of a few numbers that formulas have.
"""

import math

import numpy as np
import onnx

from secinfer.frontend.logic import HIDING
from secinfer.frontend.onnx.file import Array, File, label
from secinfer.frontend.onnx.operators import Use, operator_of

SHAPE_READERS = ("Shape", "Size")

_GELU = (math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715, 1.702)
_STOCK_NUMBERS = np.array([0, 0.5, -0.5, 1, -1, 2, 3, -3, 6, 1 / 6, *_GELU], np.float32)
_STOCK_EXPONENTS = np.arange(-8, 9) / 2


def public_constants(file: File) -> tuple[set[str], list[str]]:
    """Their names, and the problems of nodes that need a public value and have none."""
    public = {name for name, value in file.constants.items() if _is_stock(value)}
    secret = {value.name for value in file.inputs}
    varying = set(secret)  # with the inputs' values or with their shapes
    learned = {name for name, x in file.constants.items() if x.dtype.kind not in "biu"} - public
    for node in file.nodes:
        for names in (varying,) if node.op_type in SHAPE_READERS else (varying, secret, learned):
            if names.intersection(node.input):
                names.update(filter(None, node.output))

    problems = []
    needed: set[str] = set()
    exponents: set[str] = set()
    for node in reversed(file.nodes):
        if needed.intersection(node.output) and node.op_type not in SHAPE_READERS:
            needed.update(filter(None, node.input))
        if node.op_type in ("Cast", "Identity") and node.output[0] in exponents:
            exponents.add(node.input[0])
        if not varying.intersection(node.input):
            continue  # it is folded, so it may read weights in any way
        for name, parameter, use in _uses(node):
            if use is Use.EXPONENT:
                exponents.add(name)
            elif use in (Use.SIZES, Use.POSITIONS) and name in secret:
                problems.append(f"{label(node)}: its {parameter} input depends on secret values")
            elif use in (Use.POSITIONS, Use.INDICES) and name in learned and name not in secret:
                problems.append(
                    f"{label(node)}: its {parameter} input comes from weights, and would reveal them"
                )
            elif use in (Use.SIZES, Use.POSITIONS, Use.INDICES) and name not in secret:
                needed.add(name)
    public |= {
        name for name in exponents.intersection(file.constants) if _is_stock_exponent(file.constants[name])
    }
    return public | needed.intersection(file.constants), problems[::-1]


def _uses(node: onnx.NodeProto) -> list[tuple[str, str, Use]]:
    operator = operator_of(node)
    inputs = zip(node.input, operator.inputs.items() if operator else (), strict=False)
    return [(name, parameter, use) for name, (parameter, use) in inputs if name]


def _is_stock(value: Array) -> bool:
    """Exporters write a Python number with no axes. A bias or a slope has one, even for one element."""
    if value.size != 1 or value.dtype.kind not in "biuf":
        return False
    return abs(value.item()) >= -HIDING or (not value.ndim and np.float32(value) in _STOCK_NUMBERS)


def _is_stock_exponent(value: Array) -> bool:
    return value.size == 1 and value.item() in _STOCK_EXPONENTS
