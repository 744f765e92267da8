"""Says where in the model something happens: the module's path and the source line."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import FrameType

import torch
from torch import fx, nn

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_OWN_FOLDER = Path(__file__).parent
_TORCH_FOLDER = Path(torch.__file__).parent

WRAPPED = "model"
"""The attribute under which the exported wrapper holds the model."""


class Locator:
    def __init__(self, model: nn.Module) -> None:
        self._model_name = type(model).__name__
        self._paths = {id(module): path for path, module in model.named_modules()}

    def path(self, node: fx.Node) -> str:
        """The innermost module that made an exported node. It is empty for the model itself."""
        stack = node.meta.get("nn_module_stack") or {"": ("", None)}
        path: str = list(stack.values())[-1][0]
        return "" if path == WRAPPED else path.removeprefix(f"{WRAPPED}.")

    def node(self, node: fx.Node) -> str:
        lines = [(file, int(line)) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
        return self._describe(self.path(node), lines)

    def frames(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        """The place that a Python stack has reached in the model. Frames go from the outside in."""
        path, lines = None, []
        for frame, line in frames:
            path = self._paths.get(id(frame.f_locals.get("self")), path)
            if path is not None:
                lines.append((frame.f_code.co_filename, line))
        return self._describe(path or "", lines)

    def _describe(self, path: str, lines: Sequence[tuple[str, int]]) -> str:
        name = path or self._model_name
        lines = [line for line in lines if not Path(line[0]).is_relative_to(_OWN_FOLDER)]
        users = [line for line in lines if not Path(line[0]).is_relative_to(_TORCH_FOLDER)]
        if not lines:
            return name
        file, number = (users or lines)[-1]
        return f"{name} ({Path(file).name}:{number})"
