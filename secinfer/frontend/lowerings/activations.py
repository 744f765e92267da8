"""Functions of one value. Those that are straight in pieces are exact, and the rest take a table."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from secinfer.frontend import affine, logic
from secinfer.frontend.builder import Builder, Operand, View, formula_of
from secinfer.frontend.lowerings.arithmetic import clamp
from secinfer.frontend.lowerings.registry import aten, elementwise, lowers

_INCREASING = (
    *(aten.sigmoid, aten.log_sigmoid, aten.tanh, aten.erf, aten.selu, aten.atan, aten.sinh, aten.asinh),
    *(aten.exp, aten.exp2, aten.expm1),
)


def _tabulate(operation: Callable[..., Any], builder: Builder, view: View, *args: Any, **kwargs: Any) -> View:
    return builder.function(view, formula_of(operation, *args, **kwargs), increasing=operation in _INCREASING)


for _operation in (
    *_INCREASING,
    *(aten.gelu, aten.silu, aten.mish, aten.softplus, aten.elu, aten.celu, aten.erfc, aten.logit),
    *(aten.log, aten.log2, aten.log10, aten.log1p, aten.sqrt, aten.rsqrt, aten.reciprocal),
    *(aten.sin, aten.cos, aten.tan, aten.asin, aten.acos, aten.cosh, aten.acosh, aten.atanh),
):
    elementwise(_operation)(partial(_tabulate, _operation))


@elementwise(aten.relu)
def relu(builder: Builder, view: View) -> View:
    return builder.relu(view)


@elementwise(aten.relu6)
def relu6(builder: Builder, view: View) -> View:
    return clamp(builder, view, 0, 6)


@elementwise(aten.leaky_relu, aten._prelu_kernel)
def leaky_relu(builder: Builder, view: View, slope: Operand) -> View:
    below = affine.multiply(builder, builder.relu(affine.multiply(builder, view, -1)), slope)
    return builder.combine([builder.relu(view), below], [1, -1])


@lowers(aten.prelu, acts_on=lambda _: (1,))
def prelu(builder: Builder, view: View, slopes: Tensor) -> View:
    return leaky_relu(builder, view, affine.weight_of(slopes).reshape(-1, *[1] * (view.ndim - 2)))


@elementwise(aten.abs, aten.absolute)
def absolute(builder: Builder, view: View) -> View:
    return leaky_relu(builder, view, -1)


@elementwise(aten.hardsigmoid)
def hardsigmoid(builder: Builder, view: View) -> View:
    return affine.multiply(builder, relu6(builder, affine.add(builder, view, 3)), 1 / 6)


@elementwise(aten.hardswish)
def hardswish(builder: Builder, view: View) -> View:
    return affine.multiply(builder, view, hardsigmoid(builder, view))


@elementwise(aten.softshrink)
def softshrink(builder: Builder, view: View, gap: float) -> View:
    sides = [builder.relu(affine.add(builder, view, gap, (sign, -1))) for sign in (1, -1)]
    return builder.combine(sides, [1, -1])


@elementwise(aten.hardshrink)
def hardshrink(builder: Builder, view: View, gap: float) -> View:
    return logic.select(builder, logic.at_least(builder, gap, absolute(builder, view)), 0, view)


@elementwise(aten.threshold)
def threshold(builder: Builder, view: View, edge: float, value: float) -> View:
    return logic.select(builder, logic.at_least(builder, edge, view), value, view)


@elementwise(aten.sign, aten.sgn)
def sign(builder: Builder, view: View) -> View:
    return builder.combine([logic.at_least(builder, view, 0), logic.at_least(builder, 0, view)], [1, -1])
