"""ONNX's operators in torch operations. Importing a module registers its operators."""

from secinfer.frontend.onnx.operators import activations, arithmetic, layers, movement, reductions, windows
from secinfer.frontend.onnx.operators.registry import OPERATORS, Use, operator_of

__all__ = [
    "OPERATORS",
    "Use",
    "activations",
    "arithmetic",
    "layers",
    "movement",
    "operator_of",
    "reductions",
    "windows",
]
