"""Groups a plan's steps into the layers that the model's author would name."""

import re
from collections import Counter
from dataclasses import dataclass

from secinfer.plan.program import Gather, Linear, MatrixProduct, NotNegative, Plan, Rescale, Step

_PLACES = (re.compile(r"(.*) \(.*:\d+\)", re.DOTALL), re.compile(r"node ['\"](.*)['\"] \(.*\)"))
_MINOR = ("rescale", "move")
_MOST_OPERATIONS = 3


@dataclass(frozen=True)
class Layer:
    name: str  # a module's path or an ONNX node's name; "relu #2" where the model comes back to "relu"
    where: str  # with the source line
    steps: range  # positions in `Plan.steps`
    operations: str  # such as "add, relu"


def layers_of(plan: Plan) -> list[Layer]:
    """Each run of steps from one module. One that applies weights on several lines is split at those."""
    starts: list[int] = []
    module, weighted = None, None
    for at, step in enumerate(plan.steps):
        is_linear = isinstance(step, Linear)
        if _module(step) != module or (is_linear and weighted not in (None, step.where)):
            starts.append(at)
            module, weighted = _module(step), None
        if is_linear:
            weighted = step.where

    layers, visits = [], Counter[str]()
    for start, stop in zip(starts, [*starts[1:], len(plan.steps)], strict=True):
        first = plan.steps[start]
        visits[module := _module(first)] += 1
        name = module if visits[module] == 1 else f"{module} #{visits[module]}"
        layers.append(Layer(name, first.where, range(start, stop), _summary(plan.steps[start:stop])))
    return layers


def operation(step: Step) -> str:
    """What the step does, in a word."""
    match step:
        case Linear():
            return "linear" if step.geometry.kernel == (1, 1) and step.geometry.height == 1 else "conv"
        case Gather():
            return "move" if len(step.index) == 1 else "sum"
        case Rescale(rectify=True):
            return "relu"
        case NotNegative():
            return "compare"
        case MatrixProduct():
            return "matmul"
    return type(step).__name__.lower()


def _module(step: Step) -> str:
    return next((found[1] for place in _PLACES if (found := place.fullmatch(step.where))), step.where)


def _summary(steps: tuple[Step, ...]) -> str:
    words = list(dict.fromkeys(map(operation, steps)))
    words = [word for word in words if word not in _MINOR] or words
    return ", ".join(words) if len(words) <= _MOST_OPERATIONS else f"{len(steps)} steps"
