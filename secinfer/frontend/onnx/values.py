"""Public values are numpy arrays, and onnx's reference implementation computes with them.

While the batch's size is left open, a shape is an array of objects that holds torch's symbol for it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.file import Array

# Half precision gains nothing in fixed point.
DTYPES: dict[int, torch.dtype] = {
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT), torch.float32),
    TensorProto.DOUBLE: torch.float64,
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}

_MOVED_INPUTS = {
    **dict.fromkeys(("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: a // b if (a >= 0) == (b > 0) else -(-a // b),
    "Equal": lambda a, b: bool(a == b),
}


def dtype_of(code: int) -> torch.dtype:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise Refusal(f"the type {name} is not supported")
    return DTYPES[code]


def to_tensor(value: Array | Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    value = _settled(value)
    dtype = dtype_of(helper.np_dtype_to_tensor_dtype(value.dtype))
    if value.size == 1:  # the tracer would take a list of floats for a weight
        return torch.full(value.shape, value.item(), dtype=dtype)
    return torch.tensor(value.astype(np.float32) if dtype == torch.float32 else value.copy())


def from_sizes(sizes: Any) -> Array:
    array = np.array(sizes, object)
    return array if is_symbolic(array) else np.array(array.tolist(), np.int64 if not array.size else None)


def is_symbolic(value: Array | None) -> bool:
    return (
        value is not None and value.dtype == object and any(isinstance(x, torch.SymInt) for x in value.flat)
    )


def evaluate(node: onnx.NodeProto, opset: int, inputs: Sequence[Array | None]) -> list[Array]:
    """By the reference implementation."""
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    alone.input[:] = ["" if x is None else f"input{at}" for at, x in enumerate(inputs)]
    alone.output[:] = [f"output{at}" for at in range(len(node.output))]
    feeds = {name: _settled(x) for name, x in zip(alone.input, inputs, strict=True) if x is not None}
    given, wanted = (
        [helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, alone.output)
    )
    graph = helper.make_graph([alone], "", given, wanted)
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)]


def evaluate_symbolic(node: onnx.NodeProto, opset: int, inputs: Sequence[Any]) -> Array | None:
    """Arithmetic on shapes that keeps the batch's size open. None if the node is not of that kind."""
    if node.op_type in _ARITHMETIC:
        return from_sizes(np.frompyfunc(_ARITHMETIC[node.op_type], 2, 1)(*inputs))
    if node.op_type == "Cast" and helper.get_node_attr_value(node, "to") in (
        TensorProto.INT32,
        TensorProto.INT64,
    ):
        return from_sizes(inputs[0])
    moved = range(len(inputs))[_MOVED_INPUTS.get(node.op_type, slice(0))]
    if not moved or any(is_symbolic(x) for at, x in enumerate(inputs) if at not in moved):
        return None
    sizes: list[Any] = []
    positions = list(inputs)
    for at in moved:
        positions[at] = len(sizes) + np.arange(inputs[at].size).reshape(inputs[at].shape)
        sizes += inputs[at].flatten().tolist()
    return from_sizes(np.array(sizes, object)[evaluate(node, opset, positions)[0]])


def _settled(value: Array) -> Array:
    """Reading the symbol fixes the batch's size, and the tracer then takes the whole call as one sample."""
    return value.astype(np.int64) if is_symbolic(value) else value
