"""Sums and maxima over whole axes. `keepdim` is ignored, since every result is given its traced shape."""

from collections.abc import Sequence
from typing import Any

from secinfer.frontend.builder import Builder, View
from secinfer.frontend.lowerings.registry import aten, lowers, per_axis

Dims = int | Sequence[int] | None


def _reduced_first(view: View, dims: Dims) -> View:
    """Merge the reduced axes into a first one. No axis at all means every axis."""
    axes = [] if dims is None else per_axis(dims, 1)
    if not axes or view.ndim == 0:
        return View(view.addresses.flatten())
    return View(view.addresses.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1))


@lowers(aten.sum.default, aten.sum.dim_IntList)
def total(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False, **_: Any) -> View:
    return builder.total(_reduced_first(view, dims))


@lowers(aten.mean.default, aten.mean.dim)
def mean(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False, **_: Any) -> View:
    terms = _reduced_first(view, dims)
    return builder.total(terms, 1 / terms.shape[0])


@lowers(aten.amax, aten.max.default)
def maximum(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False) -> View:
    return builder.maximum(_reduced_first(view, dims))


@lowers(aten.argmax)
def argmax(builder: Builder, view: View, dim: int | None, keepdim: bool = False) -> View:
    return builder.argmax(_reduced_first(view, dim))


@lowers(aten.max.dim)
def maximum_with_indices(builder: Builder, view: View, dim: int, keepdim: bool) -> tuple[View, View]:
    return maximum(builder, view, dim), argmax(builder, view, dim)
