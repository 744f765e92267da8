"""Lowers an exported program node by node, and keeps going past what it cannot lower."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from secinfer.frontend import affine, logic
from secinfer.frontend.builder import NOT_FINITE, Builder, Refusal, View
from secinfer.frontend.capture import Capture, refuse
from secinfer.frontend.exported import SYMBOLIC, Exported, named_arguments, schema_of, tags_of
from secinfer.frontend.graph import Add, Origin
from secinfer.frontend.lowerings import Lowering, lowering_of
from secinfer.frontend.lowerings.registry import Kind, aten
from secinfer.frontend.reads import BRANCHES, READS

_UNKNOWN = object()  # stands for a refused value of which not even the shape is known
_DROPOUT = (aten.native_dropout, aten.bernoulli)
_UNINITIALIZED = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)


def lower(
    captured: Capture, exported: Exported, names: Sequence[str], samples: int
) -> tuple[Builder, list[View]]:
    """Lower the program for a batch of `samples`. `names` are its inputs'. Returns its outputs."""
    interpreter = _Interpreter(captured, exported, samples)
    outputs = interpreter.run(names)
    if interpreter.problems:
        refuse(interpreter.problems)
    if not captured.repeatable:
        refuse(["two equal calls gave different results, but calls keep no state and draw no random numbers"])
    return interpreter.builder, outputs


class _Interpreter:
    """A value is a `View` if it depends on the inputs, and otherwise a real tensor or a number."""

    def __init__(self, captured: Capture, exported: Exported, samples: int) -> None:
        self.builder = Builder()
        self.problems = list(captured.problems)
        self._locate = captured.locator.of_node
        self._slots = captured.arguments.slots
        self._exported = exported
        self._samples = samples
        self._values: dict[fx.Node, Any] = {node: w.detach() for node, w in exported.weights.items()}
        for node, name in exported.names.items():
            if name in captured.literals:
                self.builder.publish(self._values[node])
        self._calls: Counter[str] = Counter()
        self._refused_modules: set[str] = set()

    def run(self, names: Sequence[str]) -> list[View]:
        inputs = list(zip(self._exported.inputs, names, self._slots, strict=True))
        for node, name, slot in inputs:
            self.builder.origin = Origin(name, f"argument {name!r}")
            traced = node.meta["val"]
            view = self.builder.input(self._shape(traced), torch.bool if slot.mask else traced.dtype)
            self._values[node] = self._conformed(view, traced)
        for node, name, slot in inputs:
            if slot.mask:
                self.builder.origin = Origin(name, f"argument {name!r}")
                self._values[node] = affine.multiply(self.builder, self._values[node], -math.inf)
        last_uses = {source: node for node in self._exported.calls for source in node.all_input_nodes}
        for node in self._exported.calls:
            self._values[node] = self._visit(node)
            for source in node.all_input_nodes:
                if last_uses[source] is node and source not in self._exported.outputs:
                    del self._values[source]  # addresses take 8 bytes for each activation
        self._check_state()
        outputs = [self._output(position, node) for position, node in enumerate(self._exported.outputs)]
        self._check_finite(outputs)
        return outputs

    def _visit(self, node: fx.Node) -> Any:
        operands = tree_leaves([self._values[source] for source in node.all_input_nodes])
        secret = any(isinstance(operand, View) or operand is _UNKNOWN for operand in operands)
        try:
            return self._compute(node, operands, secret)
        except Refusal as refusal:
            self.problems.append(f"{self._locate(node).where}: {_name(node)}: {refusal}")
            self._refused_modules.add(self._locate(node).path)
            return self._stand_in(node.meta.get("val"), secret)

    def _compute(self, node: fx.Node, operands: list[Any], secret: bool) -> Any:
        traced = node.meta.get("val")
        if node.op == "get_attr":
            return _UNKNOWN  # the body of a control-flow operation, which is refused in its turn
        if node.target is operator.getitem:
            items = self._values[node.all_input_nodes[0]]
            return _UNKNOWN if items is _UNKNOWN else items[node.args[1]]
        if torch.Tag.data_dependent_output in tags_of(node):
            raise Refusal(READS)
        if isinstance(traced, SYMBOLIC):
            return self._stand_in(traced, secret)
        _check_repeatable(node)
        lowering = lowering_of(node.target)
        if secret and not lowering:
            raise Refusal(_why_unsupported(node))
        if any(operand is _UNKNOWN for operand in operands):
            return self._stand_in(traced, secret)
        if self._stand_in(traced, secret=True) is _UNKNOWN:
            raise Refusal("the result's shape depends on a tensor's values, which would reveal them")
        if isinstance(traced, Tensor) and 0 in self._shape(traced):
            return self._stand_in(traced, secret=False)
        result = self._build(node, lowering) if lowering and secret else self._constant(node)
        if isinstance(result, Tensor) and getattr(node.target, "overloadpacket", None) in _UNINITIALIZED:
            result = torch.zeros_like(result)
        kind = lowering.kind if lowering else Kind.GENERAL
        result = self._conformed(self._typed(node, result, kind), traced)
        if kind is Kind.SHAPE_ONLY or all(map(self._is_public, operands)):
            for leaf in tree_leaves(result):
                if isinstance(leaf, Tensor):
                    self.builder.publish(leaf)
        return result

    def _is_public(self, operand: Any) -> bool:
        return not isinstance(operand, View | Tensor) or self.builder.is_public(operand)

    def _constant(self, node: fx.Node) -> Any:
        operation: Any = node.target
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        return operation(*args, **kwargs)

    def _build(self, node: fx.Node, lowering: Lowering) -> Any:
        # Node names number all of a trace's operations, and so change with its shapes. These keys don't.
        place = self._locate(node)
        call = f"{place.path}:{_name(node)}"
        self.builder.origin = Origin(f"{call}#{self._calls[call]}", place.where)
        self._calls[call] += 1
        values = dict(fx.node.map_arg(named_arguments(node), self._values.__getitem__))
        args = [values.pop(parameter.name) for parameter in schema_of(node) if not parameter.kwarg_only]
        traced = tree_leaves(node.meta["val"])[0]
        examples = {
            name: x.meta.get("val") for name, x in named_arguments(node).items() if isinstance(x, fx.Node)
        }
        self.builder.dtypes = {name: x.dtype for name, x in examples.items() if isinstance(x, Tensor)}
        if lowering.kind is Kind.LOGICAL and traced.dtype != torch.bool:
            raise Refusal("bitwise operations are supported only on Booleans")
        if lowering.kind not in (Kind.ELEMENTWISE, Kind.LOGICAL):
            return lowering.build(self.builder, *args, **values)
        result = lowering.build(self.builder, *map(self._as_number, args), **values)
        return View(affine.as_view(self.builder, result).addresses.expand(self._shape(traced)))

    def _as_number(self, operand: Any) -> Any:
        if not (isinstance(operand, Tensor) and self.builder.is_public(operand)):
            return operand
        first = operand.flatten()[0]
        return first.item() if (operand == first).all() else operand

    def _shape(self, traced: Tensor) -> list[Any]:
        return [self._exported.at(size, self._samples) for size in traced.shape]

    def _conformed(self, result: Any, traced: Any) -> Any:
        """Impose the traced shape: with one sample, squeeze() would otherwise drop the batch axis too."""
        if isinstance(result, tuple | list):
            return [self._conformed(*pair) for pair in zip(result, traced, strict=False)]
        if isinstance(result, Tensor):
            return result.reshape(self._shape(traced)).to(traced.dtype)
        if not isinstance(result, View):
            return result
        if result.addresses.numel() == 0:
            return self._stand_in(traced, secret=False)
        return View(result.addresses.reshape(self._shape(traced)))

    def _stand_in(self, traced: Any, secret: bool) -> Any:
        """A value of the traced kind and shape."""
        if isinstance(traced, tuple | list):
            items = [self._stand_in(item, secret) for item in traced]
            return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
        if not isinstance(traced, Tensor):
            number = self._exported.at(traced, self._samples)
            return _UNKNOWN if number is None and traced is not None else number
        shape = self._shape(traced)
        if None in shape:
            return _UNKNOWN
        return View.zeros(shape) if secret else torch.ones(shape, dtype=traced.dtype)

    def _typed(self, node: fx.Node, result: Any, kind: Kind) -> Any:
        """The graph computes with real numbers, so it can neither round nor wrap as integer types do."""
        sources = [source.meta.get("val") for source in node.all_input_nodes]
        dtypes = {source.dtype for source in sources if isinstance(source, Tensor)}
        traced = node.meta.get("val")
        if isinstance(result, View) and isinstance(traced, Tensor) and traced.dtype == torch.bool:
            moved = dtypes == {torch.bool} and _name(node) not in ("add", "sum")
            return (
                self.builder.boolean(result)
                if kind is Kind.LOGICAL or moved
                else logic.truth(self.builder, result)
            )
        for view, item in zip(tree_leaves(result), tree_leaves(traced), strict=False):
            if not isinstance(view, View) or item.is_floating_point():
                continue
            if item.dtype in (torch.int32, torch.int64):
                exact = self.builder.holds_labels(view) or self.builder.holds_whole_numbers(view)
            else:
                widens = all(torch.promote_types(dtype, item.dtype) == item.dtype for dtype in dtypes)
                exact = (widens and self.builder.holds_inputs(view)) or self.builder.holds_booleans(view)
            if item.is_complex() or not exact:
                raise Refusal(f"computing in {item.dtype} is not supported here; use a floating type")
        return result

    def _check_finite(self, outputs: Sequence[View]) -> None:
        """Minus infinity may mask a softmax's scores, and then no output needs the node that added it."""
        for node in self.builder.graph(outputs).pruned().nodes:
            if isinstance(node, Add):
                finite_bias = node.bias is None or node.bias.isfinite().all()
                if not (finite_bias and all(map(math.isfinite, node.coefficients))):
                    self.problems.append(f"{node.origin.where}: {NOT_FINITE}")

    def _check_state(self) -> None:
        for target, node in self._exported.changed_state.items():
            if self._locate(node).path not in self._refused_modules:  # BatchNorm has been reported
                name = target.partition(".")[2]  # without the wrapper that was exported
                self.problems.append(f"{self._locate(node).where}: changes {name}, but calls keep no state")

    def _output(self, position: int, node: fx.Node) -> View:
        value, traced = self._values[node], node.meta["val"]
        if value is _UNKNOWN:
            return View.zeros(())
        self.builder.origin = Origin(f"output#{position}", f"output {position}")
        try:
            view = affine.as_view(self.builder, value)
            if traced.is_complex():
                raise Refusal(f"returning {traced.dtype} is not supported")
            self.builder.node_of(view)
        except Refusal as refusal:
            self.problems.append(f"output {position} of {self._locate(node).where}: {refusal}")
            return View.zeros(())
        return view


def _name(node: fx.Node) -> str:
    operation = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(operation, "__name__", operation))


def _check_repeatable(node: fx.Node) -> None:
    if getattr(node.target, "overloadpacket", None) in _DROPOUT:
        raise Refusal("draws random numbers, as Dropout does in train mode; call model.eval()")
    # Attention and recurrent layers carry the tag for the sake of a dropout that may be off.
    if torch.Tag.nondeterministic_seeded in tags_of(node) and not any(
        name.startswith("dropout") and not rate for name, rate in named_arguments(node).items()
    ):
        raise Refusal("draws random numbers")


def _why_unsupported(node: fx.Node) -> str:
    if _name(node) in ("cond", "while_loop"):
        return BRANCHES
    return "this operation is not supported"
