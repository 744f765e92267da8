"""The table of operators. A function's positional parameters are inputs, and the rest are attributes."""

import enum
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.file import Array
from secinfer.frontend.onnx.values import to_tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Use(enum.Enum):
    """What an input is for. It decides what is public, and in which form the function gets it."""

    DATA = enum.auto()  # a tensor
    SHAPED = enum.auto()  # as it comes, since only its shape is read
    NUMBER = enum.auto()  # a Python number if it is public, and else a tensor
    EXPONENT = enum.auto()  # the same, and more numbers count as public
    INDICES = enum.auto()  # public and an array, unless it depends on the input
    POSITIONS = enum.auto()  # public whole numbers, as Python's
    SIZES = enum.auto()  # the same, but they show in a shape, so they may be floating


Shaped: TypeAlias = Annotated[Array | Tensor, Use.SHAPED]
Number: TypeAlias = Annotated[Any, Use.NUMBER]
Exponent: TypeAlias = Annotated[Any, Use.EXPONENT]
Indices: TypeAlias = Annotated[Array | Tensor, Use.INDICES]
Positions: TypeAlias = Annotated[Any, Use.POSITIONS]
Sizes: TypeAlias = Annotated[Any, Use.SIZES]


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    group: str
    inputs: Mapping[str, Use]
    is_variadic: bool
    attributes: Collection[str]
    only: Mapping[str, Collection[Any] | None]
    outputs: int | None

    def problems(self, node: onnx.NodeProto) -> list[str]:
        """An attribute or an input that the function does not know is refused, and never ignored."""
        problems = []
        for name, value in _attributes(node).items():
            allowed = self.only.get(name, None if name in self.attributes else ())
            if allowed is not None and value not in allowed:
                problems.append(f"{name}={value!r} is not supported")
        if not self.is_variadic and any(node.input[len(self.inputs) :]):
            problems.append(f"only its first {len(self.inputs)} inputs are supported")
        if self.outputs and any(node.output[self.outputs :]):
            problems.append("only its first output is supported")
        return problems

    def run(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Any]:
        uses = [Use.DATA] * len(inputs) if self.is_variadic else self.inputs.values()
        options = {"outputs": len(node.output), **_attributes(node)}
        results = self.function(
            *(None if x is None else _converted(x, use) for x, use in zip(inputs, uses, strict=False)),
            **{name: value for name, value in options.items() if name in self.attributes},
        )
        return list(results) if isinstance(results, tuple | list) else [results]


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, outputs: int | None = 1, **only: Collection[Any] | None
) -> Callable[[Function], Function]:
    """Register a function. `only` has the values that an attribute may take, or None if it changes nothing.

    A function with a parameter `outputs` is told how many the node has.
    """

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        OPERATORS[name] = Operator(
            function,
            getattr(function, "func", function).__module__.rpartition(".")[2],
            {
                x.name: getattr(x.annotation, "__metadata__", [Use.DATA])[0]
                for x in parameters
                if x.kind < x.VAR_POSITIONAL
            },
            any(x.kind is x.VAR_POSITIONAL for x in parameters),
            [x.name for x in parameters if x.kind is x.KEYWORD_ONLY],
            only,
            outputs,
        )
        return function

    return register


def operator_of(node: onnx.NodeProto) -> Operator | None:
    return OPERATORS.get(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {attribute.name: plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _converted(value: Array | Tensor, use: Use) -> Any:
    if isinstance(value, Tensor):
        if use in (Use.POSITIONS, Use.SIZES):
            raise Refusal("it needs a shape or a position that is not public")
        return value
    if use in (Use.POSITIONS, Use.SIZES):
        return value.tolist()
    if use in (Use.NUMBER, Use.EXPONENT) and value.shape in ((), (1,)) and value.dtype != object:
        return value.item()
    return value if use in (Use.INDICES, Use.SHAPED) else to_tensor(value)
