"""Rids an exported program of changes in place.

torch does that by tracing the program again, which takes several times as long as the export. Most models
change only values that nothing else reads, and there it is enough to rename the operations.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from secinfer.frontend.exported import named_arguments, schema_of, tags_of
from secinfer.frontend.lowerings import lowering_of
from secinfer.frontend.lowerings.registry import Kind, aten

_DROPOUTS = (aten.dropout, aten.dropout_, aten.feature_dropout, aten.feature_dropout_)
_DECLARED_VIEWS: dict[Any, Any] = {  # torch takes the first of each pair for a copy, which it is not
    aten.unsafe_chunk.default: aten.chunk.default,
    aten.unsafe_split.Tensor: aten.split.Tensor,
    aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
}


def functional(program: ExportedProgram) -> ExportedProgram:
    """The program is used up."""
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    for node in calls:
        node.target = _DECLARED_VIEWS.get(node.target, node.target)
        if getattr(node.target, "overloadpacket", None) in _DROPOUTS and not _is_training(node):
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
        elif (renamed := out_of_place(node.target)) and _keeps_type(node) and _reads_last(node):
            node.target = renamed
    if all(map(_is_plain, calls)):
        return program
    # torch goes by the schemas, so it must see the views that these are made of.
    hiding = {node.target for node in calls if not _declares_alias(node) and _shares_memory(node)}
    rules = torch.export.default_decompositions() if hiding else {}
    retraced: ExportedProgram = program.run_decompositions({x: rules[x] for x in hiding if x in rules})
    return retraced


def out_of_place(operation: Any) -> Any:
    """The twin of an elementwise operation that works in place."""
    if operation is aten.detach_.default:  # torch.tensor() ends in it
        return aten.detach.default
    if not isinstance(operation, torch._ops.OpOverload) or operation.namespace != "aten":
        return None
    _, name, overload = str(operation).split(".")
    twin = getattr(getattr(aten, name[:-1], None), overload, None) if name.endswith("_") else None
    lowering = lowering_of(twin)
    if not lowering or lowering.kind is not Kind.ELEMENTWISE:
        return None
    return twin if _parameter_types(twin) == _parameter_types(operation) else None  # pow's overloads differ


def _parameter_types(operation: Any) -> list[str]:
    return [str(parameter.type) for parameter in operation._schema.arguments]


def _tensors(*nodes: fx.Node) -> list[Tensor]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [x for x in values if isinstance(x, Tensor) and x.layout == torch.strided]


def _keeps_type(node: fx.Node) -> bool:
    """In place, a result has the first argument's type. Out of place, a wider argument would widen it."""
    dtype = node.meta["val"].dtype
    return all(torch.promote_types(x.dtype, dtype) == dtype for x in _tensors(*node.all_input_nodes))


def _reads_last(node: fx.Node) -> bool:
    """Whether the program made the memory of the node's first argument, and has no other use left for it."""
    reader = node
    while isinstance(source := reader.args[0], fx.Node) and _is_plain(source):
        if any(user > node or _may_alias(user) for user in source.users if user is not reader):
            return False
        if not _may_alias(source):
            return True
        reader = source
    return False


def _may_alias(node: fx.Node) -> bool:
    return _declares_alias(node) or _shares_memory(node)


def _shares_memory(node: fx.Node) -> bool:
    """einsum and type_as can return a view of an argument, and their schemas do not say so."""
    sources = _tensors(*node.all_input_nodes)
    return any(y.untyped_storage() is x.untyped_storage() for y in _tensors(node) for x in sources)


def _declares_alias(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    if node.target is aten.batch_norm.default:  # its tag is for the running statistics
        return False
    aliases = any(parameter.alias_info for parameter in schema_of(node))
    return aliases or torch.Tag.maybe_aliasing_or_mutating in tags_of(node)


def _is_training(node: fx.Node) -> bool:
    return any(value for name, value in named_arguments(node).items() if name in ("train", "training"))


def _is_plain(node: fx.Node) -> bool:
    """Whether the node changes nothing, and gains nothing from torch's rewriting of views."""
    if not isinstance(node.target, torch._ops.OpOverload):  # an item of a tuple, or arithmetic on sizes
        return getattr(node.target, "__module__", None) == operator.getitem.__module__
    if node.target._schema.is_mutable or _is_training(node):
        return False
    return not _may_alias(node) or lowering_of(node.target) is not None
