"""A module that runs an ONNX graph. A value is a numpy array if it is public, and otherwise a tensor."""

from typing import Any

import onnx
from torch import Tensor, nn

from secinfer.frontend.builder import Refusal
from secinfer.frontend.capture import refuse
from secinfer.frontend.declared import Declared, DeclaredModel, Labelled
from secinfer.frontend.onnx.file import Array, File, label
from secinfer.frontend.onnx.operators import operator_of
from secinfer.frontend.onnx.public import SHAPE_READERS, public_constants
from secinfer.frontend.onnx.values import dtype_of, evaluate, evaluate_symbolic, is_symbolic, to_tensor

_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")  # how their names start


class OnnxModel(DeclaredModel):
    def __init__(self, name: str, file: File) -> None:
        problems, inputs = list(file.problems), {}
        for value in file.inputs:
            try:
                inputs[value.name] = _declared(value.type)
            except Refusal as refusal:
                problems.append(f"input {value.name!r}: {refusal}")
        super().__init__(name, inputs)
        public, unmet = public_constants(file)
        constants, nodes = _folded(file, public, problems)
        self.outputs = file.outputs
        self.steps = nn.ModuleList(_Step(node, file.opset) for node in nodes)
        self.last_uses = {name: at for at, node in enumerate(nodes) for name in node.input}
        self.last_uses |= dict.fromkeys(file.outputs, len(nodes))
        self.public: dict[str, Array] = {}
        self.weights: dict[str, str] = {}  # each one's buffer
        for used in filter(constants.__contains__, self.last_uses):
            if used in public:
                self.public[used] = constants[used]
                continue
            try:
                self.register_buffer(buffer := f"weight{len(self.weights)}", to_tensor(constants[used]))
                self.weights[used] = buffer
            except Refusal as refusal:
                at = self.last_uses[used]
                problems.append(f"{label(nodes[at]) if at < len(nodes) else 'output'}: {used!r}: {refusal}")
        if problems or unmet:
            refuse([*problems, *unmet], guide="docs/onnx.md")

    def forward(self, /, *args: Tensor, **kwargs: Tensor) -> Tensor | tuple[Tensor, ...]:
        given = self.bind(args, kwargs, any_batch=False)
        values: dict[str, Any] = {name: x.to(self.inputs[name].dtype) for name, x in given.items()}
        values |= self.public | {name: getattr(self, buffer) for name, buffer in self.weights.items()}
        for at, step in enumerate(self.steps):
            node: Any = step.node
            results = step([values[name] if name else None for name in node.input])
            values.update(zip(node.output, results, strict=False))
            for name in node.input:
                if self.last_uses[name] == at:
                    values.pop(name, None)
        outputs = tuple(to_tensor(values[name]) for name in self.outputs)
        return outputs if len(outputs) > 1 else outputs[0]


class _Step(Labelled):
    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        super().__init__()
        self.label, self.opset = label(node), opset
        self.node = onnx.NodeProto()
        self.node.CopyFrom(node)  # or it would keep the whole file in memory

    def forward(self, inputs: list[Any]) -> list[Any]:
        try:
            return self._run(inputs)
        except (Refusal, NotImplementedError) as refusal:
            refuse([f"{self.label}: {refusal}"], refusal, guide="docs/onnx.md")
        except Exception as error:
            kind = IndexError if isinstance(error, IndexError) else ValueError
            raise kind(f"{self.label}: {error}") from error

    def _run(self, inputs: list[Any]) -> list[Any]:
        operator = operator_of(self.node)
        is_public = _is_pure(self.node) and not any(isinstance(x, Tensor) for x in inputs)
        if is_public and self.node.op_type not in SHAPE_READERS:
            if not any(map(is_symbolic, inputs)):
                return evaluate(self.node, self.opset, inputs)
            if (result := evaluate_symbolic(self.node, self.opset, inputs)) is not None:
                return [result]
        return operator.run(self.node, inputs) if operator else evaluate(self.node, self.opset, inputs)


def _folded(
    file: File, public: set[str], problems: list[str]
) -> tuple[dict[str, Array], list[onnx.NodeProto]]:
    """The constants with all that follows from them, and the nodes that are left. `public` grows too."""
    constants, nodes = dict(file.constants), []
    for node in file.nodes:
        names = list(filter(None, node.input))
        is_public = _is_pure(node) and public.issuperset(names)
        if is_public or node.op_type in SHAPE_READERS:
            public.update(node.output)
        if _is_pure(node) and all(name in constants for name in names):
            try:
                results = evaluate(node, file.opset, [constants.get(name) for name in node.input])
                constants.update(item for item in zip(node.output, results, strict=False) if item[0])
            except Exception as error:  # the reference raises many kinds
                problems.append(f"{label(node)}: cannot be computed from its constants: {error}")
            continue
        nodes.append(node)
        if not is_public:
            operator = operator_of(node)
            reasons = operator.problems(node) if operator else ["this operator is not supported"]
            problems += [f"{label(node)}: {reason}" for reason in reasons]
    return constants, nodes


def _is_pure(node: onnx.NodeProto) -> bool:
    """Whether the reference implementation can compute it from its inputs alone."""
    has_graph = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
    return not (node.domain or has_graph or node.op_type.startswith(_RANDOM))


def _declared(kind: onnx.TypeProto) -> Declared:
    if not kind.HasField("tensor_type"):
        raise Refusal("only tensors are supported")
    tensor = kind.tensor_type
    shape = tuple(x.dim_value if x.dim_value > 0 else None for x in tensor.shape.dim)
    return Declared(dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)
