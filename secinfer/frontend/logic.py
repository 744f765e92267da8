"""Comparisons and choices. A Boolean is a view of whole numbers that are 0 or 1."""

import torch
from torch import Tensor

from secinfer.frontend import affine
from secinfer.frontend.builder import Builder, Operand, View
from secinfer.frontend.graph import Gate, NotNegative

HIDING = -1e8  # float32 loses any ordinary score beside it. Smaller masks are just numbers.


def hides(operand: Operand) -> bool:
    return isinstance(operand, int | float) and operand <= HIDING


def at_least(builder: Builder, left: Operand, right: Operand) -> View:
    return builder.boolean(builder.elementwise(NotNegative, affine.add(builder, left, right, (1, -1))))


def negation(builder: Builder, boolean: View) -> View:
    return builder.boolean(affine.add(builder, boolean, 1, (-1, 1)))


def differ(builder: Builder, left: Operand, right: Operand) -> View:
    both = builder.combine([at_least(builder, left, right), at_least(builder, right, left)], [1, 1])
    return builder.boolean(affine.add(builder, both, 2, (-1, 1)))


def truth(builder: Builder, view: View) -> View:
    """1 where the view is not zero."""
    return view if builder.holds_booleans(view) else differ(builder, view, 0)


def select(builder: Builder, condition: Operand, chosen: Operand, otherwise: Operand) -> View:
    """torch.where. The condition is a Boolean, whether secret, a weight or public."""
    if isinstance(condition, int | float):
        return affine.as_view(builder, chosen if condition else otherwise)
    if isinstance(condition, Tensor) and builder.is_public(condition):
        first, second = (affine.as_view(builder, side).addresses for side in (chosen, otherwise))
        return View(torch.where(condition, first, second))
    condition = builder.boolean(affine.as_view(builder, condition))
    terms = [_gated(builder, condition, chosen), _gated(builder, negation(builder, condition), otherwise)]
    for term, opposite in zip(terms, (otherwise, chosen), strict=True):
        if hides(opposite):
            builder.masked_gates.update(at for at in term.sources() if isinstance(builder.node(at), Gate))
    return builder.combine(terms, [1, 1])


def _gated(builder: Builder, condition: View, value: Operand) -> View:
    if isinstance(value, int | float) or (isinstance(value, Tensor) and value.is_floating_point()):
        return affine.multiply(builder, condition, value)
    return builder.elementwise(Gate, condition, affine.as_view(builder, value))
