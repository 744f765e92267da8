"""A signature as plain data, so that calls can be served without the model's classes.

Torch's own serialisation of trees imports whichever modules the file names, so it is not used.
"""

import math
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import torch
from msgspec import Meta, Struct
from torch import Tensor
from torch.utils import _pytree as pytree

from secinfer.errors import SecinferError
from secinfer.frontend.signature import BatchAxis, Signature, Slot, Structure
from secinfer.plan.codec import LARGEST_SIZE

_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


class _Tensor(Struct, tag="tensor", forbid_unknown_fields=True):
    shape: tuple[Annotated[int, Meta(ge=0, le=LARGEST_SIZE)], ...]
    dtype: str
    batch: BatchAxis | None
    mask: bool

    def __post_init__(self) -> None:
        if (batch := self.batch) and not (
            0 <= batch.axis < len(self.shape)
            and min(batch.outer, batch.inner) >= 0
            and batch.outer * batch.inner == self.shape[batch.axis]
        ):
            raise ValueError("a tensor's batch axis does not fit its shape")


class _Value(Struct, tag="value", forbid_unknown_fields=True):
    value: bool | int | float | str | None


class _Text(Struct, tag="text", frozen=True, forbid_unknown_fields=True):
    """An argument such as an enum's member, known by its repr."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Branch(Struct, tag="branch", forbid_unknown_fields=True):
    kind: Literal["tuple", "list", "dict", "record", "namedtuple"]
    name: str
    keys: list[str | int]
    items: list["_Node"]


_Node: TypeAlias = _Tensor | _Value | _Text | _Branch


class SavedSignature(Struct, forbid_unknown_fields=True):
    arguments: _Node
    results: _Node
    excluded: list[int]

    def __post_init__(self) -> None:
        match self.arguments:
            case _Branch(kind="tuple", items=[_Branch(kind="tuple"), _Branch(kind="dict")]):
                return
        raise ValueError("the arguments are not a tuple and a dict of keywords")

    @staticmethod
    def of(signature: Signature) -> "SavedSignature":
        results = _describe_structure(signature.results)
        if odd := [leaf for leaf in pytree.tree_leaves(_build(results)) if isinstance(leaf, _Text)]:
            raise SecinferError(
                f"The model returns {odd[0]}, which cannot be saved. Return tensors, numbers and strings."
            )
        return SavedSignature(_describe_structure(signature.arguments), results, sorted(signature.excluded))

    def restore(self) -> Signature:
        """The model's own classes become stand-ins that have the same fields."""
        (arguments, argument_tree), (results, result_tree) = (
            pytree.tree_flatten(_build(node)) for node in (self.arguments, self.results)
        )
        return Signature(
            Structure(argument_tree, tuple(arguments)),
            Structure(result_tree, tuple(results)),
            frozenset(self.excluded),
        )


class Record(dict[str | int, Any]):
    """Stands in for a class of dict, such as Hugging Face's outputs, whose items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: str | int) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


pytree.register_pytree_node(
    Record,
    lambda record: (list(record.values()), list(record)),
    lambda values, keys: Record(zip(keys, values, strict=True)),
    flatten_with_keys_fn=lambda record: (
        [(pytree.MappingKey(k), x) for k, x in record.items()],
        list(record),
    ),
)


@dataclass(frozen=True)
class Reader:
    """Reads calls by where each argument stands, whatever the containers' classes and the keywords' order."""

    signature: Signature
    expected: dict[str, Any]

    @staticmethod
    def of(signature: Signature) -> "Reader":
        arguments = signature.arguments
        return Reader(signature, _by_place(pytree.tree_unflatten(arguments.leaves, arguments.tree)))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        given = _by_place((args, kwargs))
        if given.keys() == self.expected.keys():
            leaves = [
                _Text(repr(given[place])) if isinstance(leaf, _Text) else given[place]
                for place, leaf in self.expected.items()
            ]
            call = pytree.tree_unflatten(leaves, self.signature.arguments.tree)
            if self.signature.matches(*call):
                return self.signature.flatten(*call)
        raise ValueError(
            f"A saved model has one plan. This one takes {self}, and the call has ({_show(given)}). "
            "For such calls, compile the model with calibration data like them, and save it again."
        )

    def __str__(self) -> str:
        excluded = " or ".join(map(str, sorted(self.signature.excluded)))
        return f"({_show(self.expected)}){f' with any batch but {excluded}' if excluded else ''}"


def _by_place(call: Any) -> dict[str, Any]:
    return {
        f"{('args', 'kwargs')[group.idx]}{pytree.keystr(tuple(path))}": leaf  # type: ignore[attr-defined]
        for (group, *path), leaf in pytree.tree_flatten_with_path(call)[0]
    }


def _show(leaves: Mapping[str, Any]) -> str:
    def shown(leaf: Any) -> str:
        if not isinstance(leaf, Slot | Tensor):
            return repr(leaf) if isinstance(leaf, _Text | int | float | str | None) else type(leaf).__name__
        axis = leaf.batch.axis if isinstance(leaf, Slot) and leaf.batch else None
        sizes = ["batch" if at == axis else str(size) for at, size in enumerate(leaf.shape)]
        return f"{leaf.dtype} [{', '.join(sizes)}]"

    return ", ".join(f"{place}: {shown(leaf)}" for place, leaf in leaves.items())


def _describe_structure(structure: Structure) -> _Node:
    tensors = [torch.empty(slot.shape, dtype=slot.dtype, device="meta") for slot in structure.slots]
    return _describe(structure.filled(tensors), iter(structure.slots))


def _describe(value: Any, slots: Iterator[Slot]) -> _Node:
    if isinstance(value, Tensor):
        slot = next(slots)
        return _Tensor(slot.shape, str(slot.dtype), slot.batch, slot.mask)
    if pytree.tree_is_leaf(value):
        plain = type(value) in (type(None), bool, int, str) or (type(value) is float and math.isfinite(value))
        return _Value(value) if plain else _Text(repr(value))
    entries = pytree.tree_flatten_with_path(value, is_leaf=lambda item: item is not value)[0]
    name, items = type(value).__name__, [_describe(item, slots) for _, item in entries]
    steps: list[Any] = [path[0] for path, _ in entries]
    if isinstance(value, Mapping):
        keys = [step.key for step in steps]
        if not all(type(key) in (str, int) for key in keys):
            raise SecinferError(f"A dict with the keys {keys} cannot be saved. Use strings or integers.")
        return _Branch("dict" if type(value) is dict else "record", name, keys, items)
    fields: list[str | int] = [step.name for step in steps if isinstance(step, pytree.GetAttrKey)]
    if fields := fields or list(getattr(value, "__match_args__", ())):  # as in the result of torch.max
        return _Branch("namedtuple", name, fields, items)
    return _Branch("tuple" if isinstance(value, tuple) else "list", name, [], items)


def _build(node: _Node) -> Any:
    match node:
        case _Tensor():
            return Slot(node.shape, _DTYPES[node.dtype], node.batch, node.mask)
        case _Value():
            return node.value
        case _Text():
            return node
    items = [_build(item) for item in node.items]
    match node.kind:
        case "tuple" | "list":
            return tuple(items) if node.kind == "tuple" else items
        case "dict" | "record":
            return (dict if node.kind == "dict" else Record)(zip(node.keys, items, strict=True))
    make: Any = namedtuple  # it takes only identifiers
    return make(node.name, node.keys, rename=True)(*items)
