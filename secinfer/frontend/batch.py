"""Proves that an exported program treats each sample alone, and alike at every batch size.

The invariant: each tensor either does not depend on the batch at all, or has one axis that unflattens to
[outer, samples, inner], and its slice for a sample is a fixed function of that sample's inputs.
"""

import math
import operator
from collections.abc import Iterable

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from secinfer.frontend.exported import SYMBOLIC, Exported, named_arguments, tags_of, varies
from secinfer.frontend.lowerings import lowering_of
from secinfer.frontend.lowerings.registry import Arguments, Kind, aten
from secinfer.frontend.signature import BatchAxis

# Arguments in which the batch size only says how long an axis is.
_SHAPE_ARGUMENTS = ("size", "sizes", "shape", "repeats")


class _UnprovenError(Exception):
    pass


def prove(exported: Exported) -> list[BatchAxis | None] | None:
    """Each output's batch axis, or None if samples may mix."""
    proof = _Proof(exported)
    try:
        for node in (*exported.inputs, *exported.calls):
            proof.visit(node)
    except _UnprovenError:
        return None
    if proof.numberings.intersection(exported.outputs):
        return None
    return [proof.places.get(output) for output in exported.outputs]


def _require(condition: object) -> None:
    if not condition:
        raise _UnprovenError


class _Proof:
    def __init__(self, exported: Exported) -> None:
        self.exported = exported
        self.places: dict[fx.Node, BatchAxis] = {}
        self.numberings: set[fx.Node] = set()  # arange(len(x)): it may only pick each sample's own row

    def visit(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, (*SYMBOLIC, int, float)):
            return  # arithmetic on sizes is judged where it meets a tensor
        lowering = lowering_of(node.target)
        kind = lowering.kind if lowering else Kind.GENERAL
        if self._numbers_samples(node):
            self.numberings.add(node)
        else:
            self._check_numbers(node, trusted=lowering is not None)
        sources = node.all_input_nodes[:1] if node.target is aten.type_as.default else node.all_input_nodes
        operands = [source for source in sources if source in self.places]
        if kind is Kind.SHAPE_ONLY or not operands:
            place = self._new_place(value)
        elif node.target is aten.index.Tensor and operands != sources[:1]:
            place = self._indexed_place(node)
        elif node not in self.numberings and self.numberings.intersection(operands):
            raise _UnprovenError
        elif kind is Kind.RESHAPE:
            place = self._reshaped_place(operands[0], node.meta["val"])
        else:
            place = self._kept_place(node, operands)
        if place:
            self.places[node] = place

    def _numbers_samples(self, node: fx.Node) -> bool:
        if node.target is aten.arange.default and isinstance(node.args[0], fx.Node):
            return varies(end := node.args[0].meta["val"]) and self.exported.per_sample(end) == 1
        return node.target in (aten.unsqueeze.default, aten.slice.Tensor) and node.args[0] in self.numberings

    def _indexed_place(self, node: fx.Node) -> BatchAxis:
        """Each sample has indices of its own: into a shared table, or into its own row of the source."""
        source, indices = named_arguments(node).values()
        own = self.places.get(source)
        _require(source not in self.numberings and (own is None or own.axis < len(indices)))
        for axis, index in enumerate(indices):
            _require((index in self.numberings) == (own is not None and axis == own.axis))
        places = [self.places[x] for x in (source, *indices) if x in self.places]
        _require(all(place.outer == place.inner == 1 for place in places))
        found = self._batch_axis(node.meta["val"])
        if not found or found[1] != 1:
            raise _UnprovenError
        return BatchAxis(found[0])

    def _check_numbers(self, node: fx.Node, trusted: bool) -> None:
        """The batch size may shape a tensor, but not enter its values as in x / len(x) or arange(len(x))."""
        is_factory = not any(isinstance(source.meta.get("val"), Tensor) for source in node.all_input_nodes)
        for name, argument in named_arguments(node).items():
            if any(isinstance(x, fx.Node) and varies(x.meta.get("val")) for x in tree_leaves(argument)):
                _require(name in _SHAPE_ARGUMENTS and (trusted or is_factory))

    def _batch_axis(self, value: object) -> tuple[int, int] | None:
        """The one axis whose length varies, and its length for one sample."""
        sizes = value.shape if isinstance(value, Tensor) else ()
        varying = [(axis, self.exported.per_sample(size)) for axis, size in enumerate(sizes) if varies(size)]
        if not varying:
            return None
        axis, length = varying[0]
        if len(varying) > 1 or length is None:
            raise _UnprovenError
        return axis, length

    def _new_place(self, value: object) -> BatchAxis | None:
        """For an input, or a tensor that is filled or repeated to the batch's size."""
        found = self._batch_axis(value)
        return BatchAxis(found[0], inner=found[1]) if found else None

    def _reshaped_place(self, operand: fx.Node, value: Tensor) -> BatchAxis:
        """A reshape keeps the row-major distance from one sample to the next."""
        before = self.places[operand]
        distance = before.inner * int(math.prod(operand.meta["val"].shape[before.axis + 1 :]))
        found = self._batch_axis(value)
        if not found or not distance:
            raise _UnprovenError
        axis, length = found
        inner, remainder = divmod(distance, int(math.prod(value.shape[axis + 1 :])))
        _require(remainder == 0 and length % inner == 0)
        return BatchAxis(axis, length // inner, inner)

    def _kept_place(self, node: fx.Node, operands: list[fx.Node]) -> BatchAxis:
        """Any other operation must leave the batch axis alone, though it may move it."""
        first = self.places[operands[0]]
        if node.target is not operator.getitem:
            axes = _axes_acted_on(node)
            for operand in operands:
                place, rank = self.places[operand], operand.meta["val"].ndim
                _require((place.outer, place.inner) == (first.outer, first.inner))
                _require(axes is not None and place.axis not in {axis % rank for axis in axes})
        value = node.meta.get("val")
        if isinstance(value, tuple | list):
            return first  # each item is checked when it is taken out
        found = self._batch_axis(value)
        if not found or found[1] != first.outer * first.inner:
            raise _UnprovenError
        return BatchAxis(found[0], first.outer, first.inner)


def _axes_acted_on(node: fx.Node) -> list[int] | None:
    """The operands' axes along which the call combines or reorders elements. None means all of them."""
    _require(isinstance(node.target, torch._ops.OpOverload))
    arguments = fx.node.map_arg(named_arguments(node), lambda source: source.meta["val"])
    lowering = lowering_of(node.target)
    if lowering and lowering.acts_on:
        axes = lowering.acts_on(arguments)
    else:
        axes = () if torch.Tag.pointwise in tags_of(node) else _dim_arguments(arguments)
    return None if axes is None else list(axes)


def _dim_arguments(arguments: Arguments) -> Iterable[int] | None:
    dims = [value for name, value in arguments.items() if name.startswith("dim")]
    return [axis for axis in tree_leaves(dims) if axis is not None] or None
