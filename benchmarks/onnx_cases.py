"""ONNX's own node tests, for the operators that secinfer lists."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from torch import Tensor

from secinfer.frontend.onnx.operators import operator_of
from secinfer.frontend.onnx.values import to_tensor

# How many of an operator's first inputs are secret. Elsewhere it is one, and the rest are initializers.
SECRET_INPUTS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "MatMul", "And", "Or", "Xor"), 2),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), 2),
    **dict.fromkeys(("Attention", "Concat", "Einsum", "Max", "Mean", "Min", "Sum", "Where"), 4),
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    given: list[np.ndarray]
    wanted: list[np.ndarray]

    @property
    def operator(self) -> str:
        return self.model.graph.node[0].op_type

    @property
    def is_one_node(self) -> bool:
        return len(self.model.graph.node) == 1 and "_expanded" not in self.name

    def inputs(self) -> list[Tensor]:
        return list(map(to_tensor, self.given))

    def expected(self) -> list[Tensor]:
        return list(map(to_tensor, self.wanted))


def cases() -> Iterator[Case]:
    """Those that have only listed operators. The expanded ones spell an operator out in others."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in tests:
        model = onnx.ModelProto()
        model.CopyFrom(test.model)
        for opset in model.opset_import:  # a test has its operator's last change, which for Not is opset 1
            opset.version = opset.version if opset.domain else max(opset.version, 7)
        nodes = [node for node in model.graph.node if node.op_type != "Constant"]
        given, wanted = (list(map(_array, side)) for side in test.data_sets[0])
        if not (nodes and all(map(operator_of, nodes)) and given):
            continue
        secret = SECRET_INPUTS.get(nodes[0].op_type, 1) if len(nodes) == 1 else 1
        for value, array in zip(model.graph.input[secret:], given[secret:], strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        if nodes[0].op_type in ("ConstantOfShape", "Range"):
            _without_secrets(model, given)
        yield Case(test.name.removeprefix("test_"), model, given[:secret], wanted)


def _array(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _without_secrets(model: onnx.ModelProto, given: list[np.ndarray]) -> None:
    """These operators take nothing secret, so the model gets an input that it does not use."""
    model.graph.initializer.append(numpy_helper.from_array(given[0], model.graph.input[0].name))
    model.graph.input.append(onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [2]))
    given[0] = np.ones(2, np.float32)
