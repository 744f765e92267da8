"""Says where in the model something happens: the module's path and the source line."""

import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import fx, nn
from torch.fx.traceback import annotate
from torch.overrides import TorchFunctionMode

from secinfer.frontend.declared import Labelled

_ANNOTATION = "secinfer"
_GENERATED = "<eval_with_key>"  # the file name of code that torch.fx writes
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_OWN_FOLDER = f"{Path(__file__).parent}{os.sep}"
_TORCH_FOLDER = f"{Path(torch.__file__).parent}{os.sep}"
_LAYERS_FOLDER = f"{Path(nn.modules.__file__).parent}{os.sep}"

_Line = tuple[str, int]


@dataclass(frozen=True)
class Place:
    path: str  # of the innermost module; empty for the model itself
    where: str


class Locator(TorchFunctionMode):
    """While it is entered, it marks each exported node with its place.

    Export's own stack traces keep only functions named `forward`, and so miss lines in helpers.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model_name = type(model).__name__
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._labels = {path: x.label for path, x in model.named_modules() if isinstance(x, Labelled)}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # in the body of torch.cond, which cannot walk the stack
            return func(*args, **(kwargs or {}))
        with annotate({_ANNOTATION: self.here()}):
            return func(*args, **(kwargs or {}))

    def of_node(self, node: fx.Node) -> Place:
        place: Place | None = node.meta.get("custom", {}).get(_ANNOTATION)
        return place or self._place("", _recorded_lines(node.meta))

    def of_error(self, error: BaseException) -> Place:
        return self._of_frames(traceback.walk_tb(error.__traceback__))

    def here(self) -> Place:
        return self._of_frames(reversed(list(traceback.walk_stack(inspect.currentframe()))))

    def _of_frames(self, outermost_first: Iterable[tuple[FrameType, int]]) -> Place:
        path: str | None = None
        lines: list[_Line] = []
        for frame, number in outermost_first:
            owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
            path = self._paths.get(id(owner), path)
            if path is None:
                continue
            if isinstance(owner, fx.GraphModule) and frame.f_code.co_name == "forward":
                inner_path, recorded = _recorded_place(owner, number)
                path = ".".join(filter(None, (path, inner_path)))
                lines += recorded
            else:
                lines.append((frame.f_code.co_filename, number))
        return self._place(path or "", lines)

    def _place(self, path: str, lines: Sequence[_Line]) -> Place:
        if path in self._labels:
            return Place(path, self._labels[path])
        name = path or self._model_name
        users = [line for line in lines if not line[0].startswith((_OWN_FOLDER, _TORCH_FOLDER, _GENERATED))]
        # A model made only of torch's layers has no line of its own, so point into the layer.
        candidates = users or [line for line in lines if line[0].startswith(_LAYERS_FOLDER)]
        if not candidates:
            return Place(path, name)
        file, number = candidates[-1]
        return Place(path, f"{name} ({Path(file).name}:{number})")


def _recorded_place(module: fx.GraphModule, number: int) -> tuple[str, list[_Line]]:
    """Where a line of generated code came from, in a model that had been exported already."""
    name = module.code.splitlines()[number - 1].partition("=")[0].strip()
    meta: dict[str, Any] = next((node.meta for node in module.graph.nodes if node.name == name), {})
    paths = [path for path, _ in meta.get("nn_module_stack", {}).values()]
    return paths[-1] if paths else "", _recorded_lines(meta)


def _recorded_lines(meta: dict[str, Any]) -> list[_Line]:
    return [(file, int(line)) for file, line in _FRAME.findall(meta.get("stack_trace") or "")]
