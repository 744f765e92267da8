"""A plan as bytes: one safetensors file, which holds the steps as JSON beside their index tensors.

The dataclasses' fields drive both directions, so a new kind of step needs nothing here. Decoding
trusts nothing, because kernels index memory by what a plan says.
"""

import json
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import safetensors.torch
import torch
from torch import Tensor

from secinfer.errors import FormatError
from secinfer.ops.geometry import Geometry
from secinfer.plan.program import (
    LONGEST_INDEX,
    Add,
    Argmax,
    Gather,
    Input,
    Linear,
    Lookup,
    MatrixProduct,
    Max,
    NotNegative,
    Plan,
    Product,
    Rescale,
    Step,
)

VERSION = 1
LARGEST_PLAN = 1 << 32  # bytes
LARGEST_SIZE = 1 << 31  # elements a sample, since indices are 32-bit
WIDEST = 64  # bits


def encode(plan: Plan) -> bytes:
    tensors: dict[str, Tensor] = {}
    text = json.dumps({"version": VERSION, "plan": _to_json(plan, tensors)})
    tensors["json"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def decode(data: bytes) -> Plan:
    """Raises FormatError for anything but a well-formed plan."""
    try:
        tensors = safetensors.torch.load(data)
        document = json.loads(tensors.pop("json").numpy().tobytes())
        version, content = document["version"], document["plan"]
    except Exception as error:  # the two parsers raise many kinds
        raise FormatError(f"this is not a secinfer plan, or it is damaged: {error!r}") from error
    if version != VERSION:
        raise FormatError(f"the plan has format {version!r}, and this secinfer reads format {VERSION}")
    plan: Plan = _from_json(content, Plan, tensors, "plan")
    _check_plan(plan)
    return plan


def _to_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        # safetensors refuses tensors that share memory.
        tensors[name] = value.clone(memory_format=torch.contiguous_format)
        return name
    if is_dataclass(value):
        content = {field.name: _to_json(getattr(value, field.name), tensors) for field in fields(value)}
        return {"type": type(value).__name__, **content}
    if isinstance(value, tuple):
        return [_to_json(item, tensors) for item in value]
    return value


def _from_json(value: Any, kind: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """Build the `kind` that an annotation names."""
    if isinstance(kind, UnionType):
        (present,) = set(get_args(kind)) - {NoneType}
        return None if value is None else _from_json(value, present, tensors, path)
    if get_origin(kind) is tuple:
        _require(isinstance(value, list), path, "is not a list")
        kinds = get_args(kind)
        if kinds[-1] is ...:
            kinds = kinds[:1] * len(value)
        _require(len(value) == len(kinds), path, f"does not have {len(kinds)} items")
        return tuple(_from_json(item, kinds[at], tensors, f"{path}[{at}]") for at, item in enumerate(value))
    if kind is Tensor:
        _require(isinstance(value, str) and value in tensors, path, "names no tensor of its own")
        return tensors.pop(value).clone()  # aligned, as torch allocates
    if is_dataclass(kind):
        return _dataclass_from_json(value, kind, tensors, path)
    _require(type(value) is kind, path, f"is not of type {kind.__name__}")
    _require(kind is not int or value.bit_length() <= WIDEST, path, "is too large")
    return value


def _dataclass_from_json(value: Any, base: Any, tensors: dict[str, Tensor], path: str) -> Any:
    _require(isinstance(value, dict), path, "is not an object")
    kinds = [kind for kind in _family(base) if kind.__name__ == value.get("type") and kind is not Step]
    _require(bool(kinds), path, f"is no known kind of {base.__name__}")
    hints = _field_types(kinds[0])
    _require(value.keys() == {"type", *hints}, path, f"does not have the fields {', '.join(hints)}")
    return kinds[0](
        **{name: _from_json(value[name], hint, tensors, f"{path}.{name}") for name, hint in hints.items()}
    )


def _family(base: type[object]) -> list[type]:
    return [base, *(kind for child in base.__subclasses__() for kind in _family(child))]


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _check_plan(plan: Plan) -> None:
    inputs, shapes = len(plan.inputs), dict[str, tuple[int, ...]]()
    _require(inputs > 0, "plan.steps", "has no input")
    for at, step in enumerate(plan.steps):
        path = f"plan.steps[{at}]"
        _require(isinstance(step, Input) == (at < inputs), path, "breaks the rule that inputs come first")
        _require(bool(step.sources) == (at >= inputs), path, "must have sources unless it is an input")
        _require(all(0 <= source < at for source in step.sources), path, "has a source that is not before it")
        _require(0 < step.size <= LARGEST_SIZE, path, "has an impossible size")
        _require(step.signed <= step.bits <= WIDEST, path, "has an impossible number of bits")
        _check_step(step, [plan.steps[source] for source in step.sources], path)
        for name, shape in step.weight_shapes().items():
            _require(shapes.setdefault(name, shape) == shape, path, "names a weight of another shape")
    _require(all(0 <= output < len(plan.steps) for output in plan.outputs), "plan.outputs", "names no step")


def _check_step(step: Step, sources: list[Step], path: str) -> None:
    sizes = [source.size for source in sources]
    match step:
        case Linear(geometry=geometry):
            _require(_is_possible(geometry), path, "has an impossible geometry")
            fits = sizes == [geometry.in_size] and step.size == geometry.out_size
            _require(fits, path, "has sizes that differ from its geometry's")
            _require(step.weight != step.bias, path, "has one name for its weight and its bias")
            _require(0 < step.weight_bits <= WIDEST, path, "has weights of an impossible width")
            _require(0 < step.norm_bits <= 2 * WIDEST, path, "has impossible widths")
        case Add():
            _require(sizes == [step.size] * len(step.coefficients), path, "has sources that do not fit it")
            fills = step.bias is None or (step.bias_size > 0 and step.size % step.bias_size == 0)
            _require(fills, path, "has a bias that does not repeat to fill it")
        case Rescale():
            _require(sizes == [step.size], path, "does not have one source of its own size")
            _require(0 <= step.shift <= WIDEST and 0 < step.width <= WIDEST, path, "has impossible widths")
            _require(0 <= step.blur < step.kept, path, "has an impossible blur")
        case NotNegative():
            fits = sizes == [step.size] and sources[0].signed
            _require(fits, path, "does not have one signed source of its own size")
        case Product():
            _require(sizes == [step.size] * 2, path, "does not have two sources of its own size")
        case MatrixProduct(matrices=matrices, rows=rows, depth=depth, columns=columns):
            wanted = [matrices * rows * depth, matrices * depth * columns, matrices * rows * columns]
            fits = min(matrices, rows, depth, columns) > 0 and [*sizes, step.size] == wanted
            _require(fits, path, "has sizes that differ from its matrices'")
        case Lookup(table=table):
            narrow = len(sources) == 1 and sources[0].bits <= LONGEST_INDEX
            _require(narrow, path, f"does not have one source of at most {LONGEST_INDEX} bits")
            shaped = table.dtype == torch.int64 and table.shape[1:] == (1 << sources[0].bits,)
            _require(shaped and len(table) * sizes[0] == step.size, path, "has a table that does not fit it")
        case Gather():
            _check_index(step.index, step.size, sum(sizes), path)
        case Max() | Argmax():
            _require(len(sizes) == 1, path, "does not have one source")
            _check_index(step.index, step.size, sizes[0], path)
            _require(len(step.index) > 0, path, "has nothing to compare")
            if isinstance(step, Argmax):
                alike = step.labels.dtype == step.index.dtype and step.labels.shape == step.index.shape
                _require(alike, path, "has labels that do not match its index")


def _is_possible(geometry: Geometry) -> bool:
    g = geometry
    extents = (g.height, g.width, g.channels, g.out_height, g.out_width, g.out_channels, g.groups)
    return (
        all(0 < number < LARGEST_SIZE for number in (*extents, *g.kernel, *g.stride, *g.dilation))
        and all(abs(number) < LARGEST_SIZE for number in g.padding)
        and g.channels % g.groups == g.out_channels % g.groups == 0
    )


def _check_index(index: Tensor, size: int, source_size: int, path: str) -> None:
    shaped = index.dtype == torch.int32 and index.dim() == 2 and index.shape[1] == size
    _require(shaped, path, f"has an index that is not int32 with {size} columns")
    within = index.numel() == 0 or (int(index.min()) >= -1 and int(index.max()) < source_size)
    _require(within, path, "has an index that points outside its sources")


def _require(condition: bool, path: str, complaint: str) -> None:
    if not condition:
        raise FormatError(f"the plan is damaged: {path} {complaint}")
