"""Functions of one value."""

from collections.abc import Callable
from functools import partial
from typing import Any

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, View
from secinfer.frontend.graph import NotNegative
from secinfer.frontend.lowerings.registry import aten, lowers, no_axis


def _tabulate(operation: Callable[..., Any], builder: Builder, view: View, *args: Any, **kwargs: Any) -> View:
    return builder.function(view, lambda x: operation(x, *args, **kwargs))


for _operation in (aten.sigmoid, aten.tanh, aten.gelu):
    lowers(_operation, acts_on=no_axis)(partial(_tabulate, _operation))


@lowers(aten.sign, aten.sgn)
def sign(builder: Builder, view: View) -> View:
    sides = [builder.elementwise(NotNegative, side) for side in (view, affine.multiply(builder, view, -1))]
    return builder.combine(sides, [1, -1])
