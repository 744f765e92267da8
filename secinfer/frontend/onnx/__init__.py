"""ONNX files, as modules that run the graph with torch operations and are traced like any other."""

from pathlib import Path

from secinfer.frontend.declared import DeclaredModel


def read_onnx(path: Path) -> DeclaredModel:
    try:
        from secinfer.frontend.onnx.file import read
        from secinfer.frontend.onnx.model import OnnxModel
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        raise ModuleNotFoundError('ONNX files need the onnx package: pip install "secinfer[onnx]"') from error
    return OnnxModel(path.name, read(path))
