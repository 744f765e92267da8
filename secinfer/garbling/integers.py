"""Tensors of secret integers in ABLE's two forms, bits and residues, with the operations of its section 4.

They exist only inside the function that an `IntegerCircuit` is made from. Each has a proven range, and an
operation widens its result to fit, so results are those of Python's integers unless the circuit wraps.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch import Tensor

from secinfer.backends.garbled.circuit import Builder, Value
from secinfer.backends.garbled.forms import BIT, Form, Number
from secinfer.backends.garbled.lowering import free_step
from secinfer.ops.geometry import Geometry
from secinfer.plan.program import Gather, Linear, Weights
from secinfer.quant.proof import Interval, linear_bounds, norm_bits, sum_bounds

INT64 = Interval.of_width(64, signed=True)


@dataclass
class Draft:
    """A circuit that is being described."""

    wrap: bool
    builder: Builder = field(default_factory=Builder)
    constants: Weights = field(default_factory=dict)
    finished: bool = False

    def keep(self, constant: Tensor) -> str:
        self.constants[name := f"constant {len(self.constants)}"] = constant
        return name


def number_for(bounds: Interval) -> Number:
    return Number(bounds.width(bounds.low < 0), bounds.low < 0)


def bounds_of(x: "Secret | int") -> Interval:
    return x.bounds if isinstance(x, Secret) else Interval.around([x])


def is_integer_tensor(x: object) -> bool:
    return isinstance(x, Tensor) and not (x.is_floating_point() or x.is_complex() or x.dtype == torch.uint64)


def public(x: object) -> int:
    if not isinstance(x, Integral):
        raise TypeError(f"Expected a secret tensor or a Python integer, not a {type(x).__name__}.")
    if not INT64.low <= int(x) <= INT64.high:
        raise ValueError(f"A constant must fit an int64, and {x} does not.")
    return int(x)


@dataclass(frozen=True, eq=False, repr=False)
class Secret(ABC):
    """What both forms can do. Operands broadcast, and either may be a Python integer."""

    draft: Draft
    value: Value
    shape: torch.Size
    bounds: Interval  # the lowest and the highest value that an element can have

    @abstractmethod
    def _linear(self, bounds: Interval, factor: int, other: Self | int, other_factor: int) -> Self:
        """factor * self + other_factor * other, for operands of one shape."""

    @abstractmethod
    def _product(self, bounds: Interval, other: Self) -> Self: ...

    @abstractmethod
    def _power(self, bounds: Interval, exponent: int) -> Self: ...

    @abstractmethod
    def _selected(self, bounds: Interval, choice: "Secret", if_clear: Self | int) -> Self: ...

    @abstractmethod
    def _fitted(self, bounds: Interval, *others: Self | int) -> Interval:
        """The bounds of a result that would have these if it were exact."""

    def __add__(self, other: Self | int) -> Self:
        return self._sum(1, other, 1)

    def __sub__(self, other: Self | int) -> Self:
        return self._sum(1, other, -1)

    def __rsub__(self, other: int) -> Self:
        return self._sum(-1, other, 1)

    def __neg__(self) -> Self:
        return self._sum(-1, 0, 1)

    def __mul__(self, other: Self | int) -> Self:
        x, y = self._paired(other)
        if isinstance(y, int):
            return self._linear(self._fitted(self.bounds.times(y), y), y, 0, 1)
        return x._product(x._fitted(Interval.around(a * b for a in x.bounds for b in y.bounds), y), y)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: int) -> Self:
        if (exponent := public(exponent)) < 0:
            raise ValueError(f"An exponent must be at least zero, not {exponent}.")
        enough = min(exponent, 128 + exponent % 2)  # to overflow any form, if it does
        return self._power(self._fitted(Interval.around(end**enough for end in self.bounds)), exponent)

    def __matmul__(self, matrix: Tensor) -> Self:
        """Along the last axis, by a public matrix of integers."""
        if not (is_integer_tensor(matrix) and matrix.dim() == 2 and matrix.numel()):
            raise TypeError("The right side of @ must be a public matrix: a 2-D tensor of integers.")
        if self.shape[-1:] != matrix.shape[:1]:
            raise ValueError(f"Cannot multiply the shapes {list(self.shape)} and {list(matrix.shape)}.")
        weight = matrix.T.to("cpu", torch.int64, copy=True).contiguous()
        bounds = self._fitted(linear_bounds(weight.double(), None, self.bounds))
        g = Geometry.dense(self.value.size // len(matrix), *matrix.shape)
        widths = norm_bits(weight.double()), Interval.around(map(int, weight.aminmax())).width(signed=True)
        name = self.draft.keep(weight.view(g.weight_shape))
        step = Linear((0,), g.out_size, *number_for(bounds), "", g, name, None, *widths)
        return self._free(step, torch.Size([*self.shape[:-1], g.out_channels]), bounds)

    def __getitem__(self, index: Any) -> Self:
        return self._gathered(self._positions()[index][None])

    def reshape(self, *shape: int) -> Self:
        """The same elements in another shape, at no cost."""
        return replace(self, shape=torch.empty(self.shape, device="meta").reshape(*shape).shape)

    def sum(self, dim: int | None = None) -> Self:
        """The sum along one axis, or of all elements."""
        return self._gathered(
            self._positions().flatten() if dim is None else self._positions().movedim(dim, 0)
        )

    def __eq__(self, other: object) -> Any:
        raise TypeError("Only Bits can be compared. Convert with garbling.to_bits.")

    def __bool__(self) -> NoReturn:
        raise TypeError("A secret cannot decide a branch. Use garbling.select.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.shape)}, from {self.bounds.low} to {self.bounds.high})"

    @property
    def _builder(self) -> Builder:
        if self.draft.finished:
            raise ValueError("A secret tensor exists only while its circuit's function runs.")
        return self.draft.builder

    def _sum(self, factor: int, other: Self | int, other_factor: int) -> Self:
        x, y = self._paired(other)
        bounds = sum_bounds([x.bounds.times(factor), bounds_of(y).times(other_factor)])
        return x._linear(x._fitted(bounds, y), factor, y, other_factor)

    def _paired(self, other: Self | int) -> tuple[Self, Self | int]:
        if not isinstance(other, Secret):
            return self, public(other)
        if type(other) is not type(self):
            raise TypeError("Bits and Residues do not mix. Convert one with garbling.to_bits or to_residues.")
        shape = common_shape([self, other])
        return self._expanded(shape), other._expanded(shape)

    def _positions(self) -> Tensor:
        return torch.arange(self.value.size, dtype=torch.int32).view(self.shape)

    def _expanded(self, shape: torch.Size) -> Self:
        if math.prod(shape) == self.value.size:
            return replace(self, shape=shape)
        return self._gathered(self._positions().expand(shape)[None])

    def _gathered(self, index: Tensor) -> Self:
        """The sums along the index's first axis."""
        if not index.numel():
            raise ValueError("A secret tensor cannot be empty.")
        bounds, size = self._fitted(self.bounds.times(len(index))), index[0].numel()
        step = Gather((0,), size, *number_for(bounds), "", index.reshape(-1, size).contiguous())
        return self._free(step, index.shape[1:], bounds)

    def _free(self, step: Linear | Gather, shape: torch.Size, bounds: Interval) -> Self:
        form = Form(wires=self.value.wires is not None, base=self.value.base)
        return replace(
            self, value=free_step(self._builder, step, [self.value], form), shape=shape, bounds=bounds
        )


def common_shape(secrets: Iterable[Secret]) -> torch.Size:
    first, *others = secrets
    if any(other.draft is not first.draft for other in others):
        raise ValueError("These secret tensors belong to different circuits.")
    shapes = [list(x.shape) for x in (first, *others)]
    try:
        return torch.Size(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        raise ValueError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


S = TypeVar("S", bound=Secret)


def select(choice: Secret, if_set: S | int, if_clear: S | int) -> S:
    """The multiplexer, in either form. `choice` is one bit in Boolean form, such as a comparison gives."""
    if not (isinstance(choice, Secret) and choice.value.wires is not None and choice.value.number == BIT):
        raise TypeError(f"choice must be Bits of zeros and ones, not {choice!r}.")
    if not isinstance(if_set, Secret):
        if not isinstance(if_clear, Secret):
            raise TypeError("One of the two operands must be secret. Use a + (b - a) * choice for constants.")
        return select(choice == 0, if_clear, if_set)
    shape = common_shape([choice, if_set])
    x, y = if_set._expanded(shape)._paired(if_clear)
    bounds = x._fitted(Interval.around([*x.bounds, *bounds_of(y)]), y)
    return x._selected(bounds, choice._expanded(x.shape), y)
