"""Small ONNX files from text, and what onnxruntime makes of them."""

import onnx
import onnx.parser
import onnxruntime
import torch
from onnx import numpy_helper


def build(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "mine": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x.numpy(), name) for name, x in weights.items())
    return model


def write(folder, text, opset=18, **weights):
    onnx.save(build(text, opset, **weights), path := folder / "model.onnx")
    return path


def reference(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    feeds = {value.name: x.numpy() for value, x in zip(session.get_inputs(), inputs, strict=True)}
    outputs = tuple(map(torch.from_numpy, session.run(None, feeds)))
    return outputs if len(outputs) > 1 else outputs[0]


def assert_near(actual, expected, tolerance=0.03):
    assert actual.shape == expected.shape
    assert torch.dist(actual, expected) <= tolerance * (expected - expected.mean()).norm()
