"""Reads an exported program: its live nodes, their arguments and their symbolic sizes."""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind


class Exported:
    def __init__(self, program: ExportedProgram) -> None:
        signature = program.graph_signature
        stored = {**program.state_dict, **program.constants}
        self.inputs: list[fx.Node] = []
        self.weights: dict[fx.Node, Any] = {}
        self.names: dict[fx.Node, str] = {}  # of the weights
        for node, source in zip(
            program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
        ):
            if source.kind == InputKind.USER_INPUT:
                self.inputs.append(node)
            elif source.target is not None:
                self.weights[node], self.names[node] = stored[source.target], source.target

        self.outputs: list[fx.Node] = []
        self.changed_state: dict[str, fx.Node] = {}  # the new value of each buffer that the call changes
        self.changes_inputs = False
        results: Any = program.graph.output_node().args[0]
        for node, use in zip(results, signature.output_specs, strict=True):
            if use.kind == OutputKind.USER_OUTPUT:
                self.outputs.append(node)
            elif use.kind == OutputKind.USER_INPUT_MUTATION:
                self.changes_inputs = True
            elif use.target is not None:
                self.changed_state[use.target] = node

        live = set(self.outputs)
        for node in reversed(program.graph.nodes):
            if node in live:
                live.update(node.all_input_nodes)
        self.calls = [node for node in program.graph.nodes if node in live and node.op != "placeholder"]

        sizes = [size for node in self.inputs for size in node.meta["val"].shape]
        self._symbols = [symbol for size in sizes for symbol in _symbols_of(size)]

    def literals(self) -> set[str]:
        """The constants that `forward` itself makes, from one Python number or from a list of integers.

        Decomposition loses the marks by which they are told from tensors that the model holds.
        """
        return {
            self.names[node]
            for node, value in self.weights.items()
            if {user.target for user in node.users} == {torch.ops.aten.lift_fresh_copy.default}
            and (value.ndim == 0 or not value.is_floating_point())
        }

    def at(self, size: Any, samples: int) -> Any:
        """A symbolic number's value for a batch of `samples`, or None if it depends on data."""
        if not isinstance(size, SYMBOLIC):
            return size
        if not _symbols_of(size).issubset(self._symbols):
            return None
        return size.node.pytype(size.node.expr.subs(dict.fromkeys(self._symbols, samples)))

    def per_sample(self, size: Any) -> int | None:
        """k, if the size is k times the batch size."""
        batch = self._symbols[0]
        ratio = size.node.expr.subs(dict.fromkeys(self._symbols, batch)) / batch
        return int(ratio) if ratio.is_Integer else None


SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def varies(size: Any) -> bool:
    """Whether a number depends on the batch size or on data."""
    return bool(_symbols_of(size))


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """An aten call's arguments in the order of its schema, with defaults filled in."""
    parameters = schema_of(node)
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def schema_of(node: fx.Node) -> list[torch.Argument]:
    return list(node.target._schema.arguments) if isinstance(node.target, torch._ops.OpOverload) else []


def tags_of(node: fx.Node) -> list[torch.Tag]:
    return list(getattr(node.target, "tags", ()))


def _symbols_of(size: Any) -> set[Any]:
    return set(size.node.expr.free_symbols) if isinstance(size, SYMBOLIC) else set()
