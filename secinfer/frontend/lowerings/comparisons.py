"""Comparisons, Boolean operations and choices."""

from torch import Tensor

from secinfer.frontend import logic
from secinfer.frontend.builder import Builder, Operand, View
from secinfer.frontend.lowerings.registry import Kind, aten, elementwise, lowers


@lowers(aten.ge, aten.greater_equal, kind=Kind.LOGICAL)
def at_least(builder: Builder, left: Operand, right: Operand) -> View:
    return logic.at_least(builder, left, right)


@lowers(aten.le, aten.less_equal, kind=Kind.LOGICAL)
def at_most(builder: Builder, left: Operand, right: Operand) -> View:
    return logic.at_least(builder, right, left)


@lowers(aten.gt, aten.greater, kind=Kind.LOGICAL)
def greater(builder: Builder, left: Operand, right: Operand) -> View:
    return logic.negation(builder, logic.at_least(builder, right, left))


@lowers(aten.lt, aten.less, kind=Kind.LOGICAL)
def less(builder: Builder, left: Operand, right: Operand) -> View:
    return greater(builder, right, left)


@lowers(aten.ne, aten.not_equal, kind=Kind.LOGICAL)
def unequal(builder: Builder, left: Operand, right: Operand) -> View:
    if isinstance(left, View) and isinstance(right, int | float) and right == 0:
        return logic.truth(builder, left)
    return logic.differ(builder, left, right)


@lowers(aten.eq, kind=Kind.LOGICAL)
def equal(builder: Builder, left: Operand, right: Operand) -> View:
    return logic.negation(builder, unequal(builder, left, right))


@lowers(aten.logical_not, aten.bitwise_not, kind=Kind.LOGICAL)
def negation(builder: Builder, view: View) -> View:
    return logic.negation(builder, logic.truth(builder, view))


@lowers(aten.logical_and, aten.bitwise_and, aten.__and__, kind=Kind.LOGICAL)
def both(builder: Builder, left: Operand, right: Operand) -> View:
    left, right = _booleans(builder, left, right)
    return logic.select(builder, left, right, 0)


@lowers(aten.logical_or, aten.bitwise_or, aten.__or__, kind=Kind.LOGICAL)
def either(builder: Builder, left: Operand, right: Operand) -> View:
    left, right = _booleans(builder, left, right)
    return logic.select(builder, left, 1, right)


@lowers(aten.logical_xor, aten.bitwise_xor, aten.__xor__, kind=Kind.LOGICAL)
def one_of(builder: Builder, left: Operand, right: Operand) -> View:
    left, right = _booleans(builder, left, right)
    return logic.select(builder, left, logic.negation(builder, right), right)


@elementwise(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where(builder: Builder, condition: Operand, chosen: Operand, otherwise: Operand) -> View:
    return logic.select(builder, condition, chosen, otherwise)


@elementwise(aten.masked_fill)
def masked_fill(builder: Builder, view: Operand, mask: Operand, value: Operand) -> View:
    return logic.select(builder, mask, value, view)


def _booleans(builder: Builder, left: Operand, right: Operand) -> tuple[Operand, View]:
    """Both as 0 and 1, with a constant first if there is one."""
    if not isinstance(right, View):
        return _booleans(builder, right, left)
    if isinstance(left, View):
        left = logic.truth(builder, left)
    elif isinstance(left, Tensor):
        left = left.bool()
    return left, logic.truth(builder, right)
