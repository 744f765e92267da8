"""Reads and checks an ONNX file, and brings its graph to a recent opset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from secinfer.errors import FormatError, UnsupportedModelError
from secinfer.frontend.onnx.norms import with_norms

Array: TypeAlias = NDArray[Any]

_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_CONVERTED_OPSET = 18  # from here on, operators only gain types, inputs and attributes
_SHAPE_SIZED = 64  # shape inference reads constants that are this small
_STANDARD = ("", "ai.onnx")


@dataclass(frozen=True)
class File:
    opset: int
    nodes: list[onnx.NodeProto]  # in order, named, and only those that an output needs
    constants: dict[str, Array]
    inputs: list[onnx.ValueInfoProto]
    outputs: list[str]
    problems: list[str]


def read(path: Path) -> File:
    with path.open("rb") as stream:
        try:
            model = onnx.load(stream, format="protobuf", load_external_data=False)
            _load_cached_data(model.graph, path)
            # It refuses other links, and any location that leaves the folder.
            onnx.load_external_data_for_model(model, str(path.absolute().parent))
            return prepare(model)
        except (UnsupportedModelError, MemoryError):
            raise
        except Exception as error:  # protobuf, onnx and numpy raise many kinds
            reason = str(error).strip().partition("\n")[0]
            raise FormatError(f"{path} cannot be read as an ONNX model: {reason}") from error


def prepare(model: onnx.ModelProto) -> File:
    """The model is used up."""
    opset = next((x.version for x in model.opset_import if x.domain in _STANDARD), _CONVERTED_OPSET)
    newest = onnx.defs.onnx_opset_version()
    if not _OLDEST_OPSET <= opset <= newest:
        raise UnsupportedModelError(
            f"The file has opset {opset}, and opsets {_OLDEST_OPSET} to {newest} can be read. "
            f"Export the model again{', or upgrade onnx' if opset > newest else ''}."
        )
    constants = _take_weights(model.graph)
    _check(model)
    problems = [
        f"{x.values.name!r}: sparse weights are not supported" for x in model.graph.sparse_initializer
    ]
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    for position, node in enumerate(model.graph.node):
        node.name = node.name or f"#{position}"
    if opset < _CONVERTED_OPSET:
        try:
            model, opset = _converted(model, opset), _CONVERTED_OPSET
        except (
            RuntimeError,
            onnx.version_converter.ConvertError,
            onnx.shape_inference.InferenceError,
        ) as error:
            problems.append(f"onnx cannot convert the graph from opset {opset}: {error}")
    graph = model.graph
    _spell_out_casts(model)
    constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs = [output.name for output in graph.output]
    nodes = []
    for node in graph.node:
        node.domain = "" if node.domain in _STANDARD else node.domain
        if (value := _constant(node)) is None:
            nodes.append(node)
        else:
            constants[node.output[0]] = value
    nodes = _needed(with_norms(nodes, constants), outputs)
    return File(
        opset, nodes, constants, [x for x in graph.input if x.name not in constants], outputs, problems
    )


def label(node: onnx.NodeProto) -> str:
    return f"node {node.name or node.output[0]!r} ({'.'.join(filter(None, (node.domain, node.op_type)))})"


def _load_cached_data(graph: onnx.GraphProto, path: Path) -> None:
    """In Hugging Face's cache, a model and its data are links to files that lie side by side elsewhere.

    Such a link reaches nothing that the model could not have named if it had been opened where it lies.
    """
    home = path.resolve().parent
    constants = (x.t for node in graph.node for x in node.attribute if x.HasField("t"))
    for tensor in filter(uses_external_data, (*graph.initializer, *constants)):
        location = next(entry for entry in reversed(tensor.external_data) if entry.key == "location")
        link = path.parent / location.value
        if link.parent == path.parent and link.is_symlink() and link.resolve().parent == home:
            location.value = link.resolve().name
            load_external_data_for_tensor(tensor, str(home))
            tensor.data_location = tensor.DEFAULT
            del tensor.external_data[:]


def _take_weights(graph: onnx.GraphProto) -> dict[str, Array]:
    """Leave inputs in their place: onnx's tools copy the whole model, and cannot take more than 2 GB."""
    weights, declared = {}, {x.name for x in graph.input}
    for position in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[position]
        if (array := numpy_helper.to_array(tensor)).size > _SHAPE_SIZED:
            weights[tensor.name] = array
            if tensor.name not in declared:
                graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, array.shape))
            del graph.initializer[position]
    return weights


def _check(model: onnx.ModelProto) -> None:
    """The checker wants a shape for each input and output, which runtimes do without."""
    shaped = onnx.ModelProto()
    shaped.CopyFrom(model)
    for value in (*shaped.graph.input, *shaped.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(shaped)
    if not model.graph.output:
        raise ValueError("it has no output")


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model = onnx.version_converter.convert_version(model, _CONVERTED_OPSET)
    for node in model.graph.node:
        if opset < 11 and node.op_type == "Resize":
            # The converter leaves the newer defaults, which put the pixels elsewhere.
            old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "opset10"}
            kept = [attribute for attribute in node.attribute if attribute.name not in old]
            node.ClearField("attribute")
            node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in old.items())])
    return model


def _spell_out_casts(model: onnx.ModelProto) -> None:
    """Exporters give a Python number its type with CastLike, which would make it depend on the input."""
    casts = [node for node in model.graph.node if (node.domain, node.op_type) == ("", "CastLike")]
    if not casts:
        return
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    for node in casts:
        if kind := types.get(node.input[1]):
            node.op_type = "Cast"
            node.input.pop()
            node.attribute.append(helper.make_attribute("to", kind))


def _needed(everything: list[onnx.NodeProto], outputs: list[str]) -> list[onnx.NodeProto]:
    """A node's unused last outputs are dropped too, unless their number has a meaning."""
    wanted, nodes = set(outputs), []
    for node in reversed(everything):
        if wanted.intersection(node.output):
            while node.op_type in ("Dropout", "MaxPool", "Attention") and node.output[-1] not in wanted:
                node.output.pop()
            wanted.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _constant(node: onnx.NodeProto) -> Array | None:
    if (node.domain, node.op_type) != ("", "Constant"):
        return None
    (attribute,) = node.attribute
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.SparseTensorProto):
        return None
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.array(
        value, np.float32 if "float" in attribute.name else np.int64 if "int" in attribute.name else object
    )
