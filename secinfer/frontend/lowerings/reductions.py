"""Reductions over whole axes. `keepdim` is ignored, since every result is given its traced shape."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from secinfer.frontend import affine, logic
from secinfer.frontend.builder import Builder, Refusal, View
from secinfer.frontend.graph import LogSoftmax
from secinfer.frontend.lowerings.activations import absolute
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


@lowers(aten.amin, aten.min.default)
def minimum(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False) -> View:
    return affine.multiply(builder, maximum(builder, affine.multiply(builder, view, -1), dims), -1)


@lowers(aten.argmin)
def argmin(builder: Builder, view: View, dim: int | None, keepdim: bool = False) -> View:
    return argmax(builder, affine.multiply(builder, view, -1), dim)


@lowers(aten.min.dim)
def minimum_with_indices(builder: Builder, view: View, dim: int, keepdim: bool) -> tuple[View, View]:
    return minimum(builder, view, dim), argmin(builder, view, dim)


@lowers(aten.any)
def any_of(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False) -> View:
    return logic.at_least(builder, total(builder, logic.truth(builder, view), dims), 1)


@lowers(aten.all)
def all_of(builder: Builder, view: View, dims: Dims = None, keepdim: bool = False) -> View:
    terms = _reduced_first(logic.truth(builder, view), dims)
    return logic.at_least(builder, builder.total(terms), terms.shape[0])


@lowers(aten.cumsum.default)
def running_total(builder: Builder, view: View, dim: int, **_: Any) -> View:
    return affine.mix(builder, view, dim, torch.ones(view.shape[dim], view.shape[dim]).tril())


@lowers(aten.var.correction)
def variance(builder: Builder, view: View, dims: Dims, correction: float | None, **_: Any) -> View:
    terms = _reduced_first(view, dims)
    freedom = terms.shape[0] - (1 if correction is None else correction)
    if freedom <= 0:
        raise Refusal("there are too few values for a variance")
    deviations = builder.combine([terms, builder.total(terms, 1 / terms.shape[0])], [1, -1])
    return builder.total(affine.multiply(builder, deviations, deviations), 1 / freedom)


@lowers(aten.linalg_vector_norm)
def norm(builder: Builder, view: View, order: float, dims: Dims, keepdim: bool, **_: Any) -> View:
    if order == 1:
        return total(builder, absolute(builder, view), dims)
    if order == math.inf:
        return maximum(builder, absolute(builder, view), dims)
    if order != 2:
        raise Refusal("only the norms of order 1, 2 and infinity are supported")
    return builder.function(total(builder, affine.multiply(builder, view, view), dims), torch.sqrt)


@lowers(aten.logsumexp.default)
def log_sum_exp(builder: Builder, view: View, dims: Dims, keepdim: bool) -> View:
    rows = View(_reduced_first(view, dims).addresses.movedim(0, -1))
    logs = affine.along_rows(builder, rows, LogSoftmax)
    return builder.combine([View(side.addresses[..., 0]) for side in (rows, logs)], [1, -1])
