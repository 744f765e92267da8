"""Reads the forms that data comes in, for calibration, reports and checks alike."""

import inspect
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from numbers import Number
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map, tree_unflatten
from torch.utils.data import DataLoader, IterableDataset, default_collate

from secinfer.frontend.declared import DeclaredModel, positional_names

IGNORED = -100  # torch's and Hugging Face's label for a position that does not count

_SAMPLES_IN_A_BATCH = 64  # of a data set
_LABEL_KEYS = ("label", "labels")
_TARGET_KEYS = ("target", "targets", "y")  # labels too, unless the model could take them
_NUMBERING_KEYS = ("id", "idx", "index")
_AFTER_TOKENS = ("attention_mask", "token_type_ids", "position_ids", "past_key_values")  # Hugging Face's


class Call(NamedTuple):
    """The arguments of one call of the model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Batch(NamedTuple):
    call: Call
    extras: dict[str, Any]  # what came with the arguments and could be their labels, by where it stood


@dataclass(frozen=True)
class Parameters:
    """What a model takes, which is how its arguments are told from labels."""

    positional: Sequence[str]
    required: Sequence[str]
    keywords: Sequence[str]
    more_positional: bool = False
    more_keywords: bool = False
    dtype: torch.dtype = torch.float32  # for NumPy's and Python's floats
    usual: int | None = None  # how many arguments it was compiled for, if it has been

    @staticmethod
    def of_model(model: nn.Module | ExportedProgram) -> "Parameters":
        if isinstance(model, ExportedProgram):
            tree, nodes = model.call_spec.in_spec, model.graph.find_nodes(op="placeholder")
            examples = [node.meta.get("val") for node in nodes[len(nodes) - tree.num_leaves :]]
            return Parameters.of_call(*tree_unflatten(examples, tree))
        names, takes_more = positional_names(model)
        if isinstance(model, DeclaredModel):
            return Parameters(names, names, names, dtype=_floating(model.inputs.values()))
        every = inspect.signature(model.forward).parameters.values()
        named = [x for x in every if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        return Parameters(
            names,
            [x.name for x in named if x.default is x.empty],
            [x.name for x in named],
            takes_more,
            any(x.kind is x.VAR_KEYWORD for x in every),
            _floating(model.parameters()),
        )

    @staticmethod
    def of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Parameters":
        """For a model that takes only calls like this one."""
        names = [f"args[{position}]" for position in range(len(args))]
        return Parameters(
            names, [*names, *kwargs], list(kwargs), dtype=_floating(tree_leaves((args, kwargs)))
        )


def read_batches(data: Any, parameters: Parameters) -> Iterator[Batch]:
    """A tensor, an array, a tuple or a dict is one batch, and a data set holds single samples.

    Anything else is an iterable of batches, which is read once.
    """
    for batch in data if _is_split(data, parameters) else _batches(data):
        if isinstance(batch, Call):
            yield Batch(batch, {})
            continue
        if _is_array(batch):
            call, extras = Batch(Call((batch,), {}), {})
        elif isinstance(batch, Mapping):
            call, extras = _by_name(batch, parameters)
        elif isinstance(batch, tuple | list):
            call, extras = _by_position(tuple(batch), parameters)
        else:
            raise TypeError(_expected(batch))
        if any(isinstance(x, Number) or getattr(x, "ndim", 1) == 0 for x in extras.values()):
            raise ValueError(
                "A batch has a single label, so it looks like one sample. Pass samples as a Dataset, or as "
                "torch.utils.data.DataLoader(samples, batch_size=64)."
            )
        call = Call(*tree_map(lambda x: from_array(x, parameters.dtype), tuple(call)))
        yield Batch(call, {place: x for place, x in extras.items() if x is not None})


def count_samples(data: Any) -> int | None:
    """A guess for progress bars, which reads nothing."""
    if isinstance(data, DataLoader):
        data = data.sampler
    elif isinstance(data, tuple | Mapping):
        data = next(iter(data.values() if isinstance(data, Mapping) else data), None)
    return None if isinstance(data, Sequence) or not getattr(data, "ndim", 1) else length_hint(data) or None


def from_array(x: Any, floating: torch.dtype) -> Any:
    """An array as a tensor, which shares its memory where it can. Anything else is left as it is."""
    if isinstance(x, Tensor) or not _is_array(x):
        return x
    x = np.asarray(x)
    with warnings.catch_warnings(action="ignore"):  # that an array is read-only: nothing writes to it
        tensor = torch.from_numpy(x if min(x.strides, default=0) >= 0 else x.copy())
    return tensor.to(floating) if tensor.dtype == torch.float64 else tensor


def is_binary(x: Tensor) -> bool:
    return bool(((x == 0) | (x == 1)).all())


def _is_array(x: Any) -> bool:
    """Tensors and data frames are, too."""
    return hasattr(x, "__array__") and not isinstance(x, np.generic)


def _batches(data: Any) -> Iterable[Any]:
    if isinstance(data, tuple | Mapping) or _is_array(data) or _is_one_batch(data):
        return [data]
    if isinstance(data, IterableDataset):
        return _collated(iter(data))
    if isinstance(data, Sized) and hasattr(data, "__getitem__") and not isinstance(data, Sequence):
        return _collated(map(data.__getitem__, range(len(data))))
    if not isinstance(data, Iterable) or isinstance(data, str | bytes):
        raise TypeError(_expected(data))
    return data


def _is_split(data: Any, parameters: Parameters) -> bool:
    """Whether it is a tuple such as `Tensor.split` gives: tensors alike, but no input and its target."""
    if not isinstance(data, tuple) or parameters.more_positional or len(parameters.positional) != 1:
        return False
    kinds = {(x.shape[1:], x.dtype) if isinstance(x, Tensor) else None for x in data}
    return len(kinds) == 1 and None not in kinds and (len(data) > 2 or data[0].shape != data[-1].shape)


def _is_one_batch(data: Any) -> bool:
    """Whether it is a list such as a DataLoader's [inputs, labels], whose items cannot all be inputs."""
    if not (isinstance(data, list) and data and all(map(_is_array, data))):
        return False
    first, last = (from_array(x, torch.float64) for x in (data[0], data[-1]))
    if first.ndim != last.ndim or first.is_floating_point() != last.is_floating_point():
        return len({x.shape[:1] for x in data}) == 1
    if len(data) != 2 or last.ndim != 2 or len(first) != len(last) or first.shape == last.shape:
        return False
    return last.is_floating_point() and (last.shape[1] == 1 or is_binary(last))


def _collated(samples: Iterator[Any]) -> Iterator[Any]:
    def is_numbers(x: Any) -> bool:
        return isinstance(x, list) and all(isinstance(leaf, Number) for leaf in tree_leaves(x))

    def prepared(sample: Any) -> Any:
        """Lists of numbers would be collated into lists of tensors."""
        sample = dict(sample) if isinstance(sample, Mapping) else sample
        return tree_map(lambda x: torch.tensor(x) if is_numbers(x) else x, sample, is_leaf=is_numbers)

    while some := [prepared(sample) for sample in itertools.islice(samples, _SAMPLES_IN_A_BATCH)]:
        try:
            batch = default_collate(some)
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"The data set's samples cannot be stacked into a batch: {error}. Make them tensors of one "
                "shape, or pass a DataLoader with a collate_fn."
            ) from error
        yield _like(batch, some[0])


def _like(stacked: Any, sample: Any) -> Any:
    """Arrays go on as arrays, so that their float64 becomes the model's own type."""
    if isinstance(sample, dict):
        return {key: _like(stacked[key], x) for key, x in sample.items()}
    if isinstance(sample, tuple | list):
        return tuple(map(_like, stacked, sample))
    return stacked.numpy() if isinstance(sample, np.ndarray | float) else stacked


def _by_name(batch: Mapping[str, Any], parameters: Parameters) -> Batch:
    kwargs, extras = {}, {}
    for key, x in batch.items():
        if _is_label_key(key, parameters):
            extras[repr(key)] = x
        elif key in parameters.keywords or not (_is_text(x) or key in _NUMBERING_KEYS):
            kwargs[key] = x
    unknown = [key for key in kwargs if key not in parameters.keywords]
    if len(kwargs) == len(unknown) == len(parameters.required) == 1:
        return Batch(Call(tuple(kwargs.values()), {}), extras)  # such as {"image": ..., "label": ...}
    if unknown and not parameters.more_keywords:
        takes = list(dict.fromkeys([*parameters.positional, *parameters.keywords]))
        raise TypeError(
            f"A batch has the keys {unknown}, but the model takes {takes}. Rename or remove them, and call "
            "any labels 'labels'. A dict that is itself an argument goes in a tuple."
        )
    return Batch(Call((), kwargs), extras)


def _by_position(items: tuple[Any, ...], parameters: Parameters) -> Batch:
    if len(items) == 2 and (call := _unpacked(items[0], items[1], parameters)):
        return Batch(call, {"item 1": items[1]})
    if parameters.required and not (parameters.positional or parameters.more_positional):
        raise TypeError(
            f"The model takes only the keywords {list(parameters.required)}. Give batches as dicts."
        )
    count = _count_arguments(items, parameters)
    return Batch(Call(items[:count], {}), {f"item {at}": x for at, x in enumerate(items) if at >= count})


def _unpacked(inputs: Any, last: Any, parameters: Parameters) -> Call | None:
    """The call, if these are several arguments in a dict or a tuple, and then their labels."""
    if isinstance(inputs, Mapping) and inputs and all(key in parameters.keywords for key in inputs):
        return Call((), dict(inputs))
    if isinstance(inputs, tuple | list) and len(inputs) == len(parameters.required) > 1:
        return Call(tuple(inputs), {}) if len(inputs) > 2 or _are_classes(last) else None
    return None


def _count_arguments(items: tuple[Any, ...], parameters: Parameters) -> int:
    names, last = parameters.positional, len(items) - 1
    if last >= len(names):
        return (
            len(names) if not parameters.more_positional else last if last == parameters.usual else last + 1
        )
    if last < 1 or names[last] in parameters.required:
        return len(items)
    if (is_labels := _ends_in_labels(items, names[last], parameters)) is None:
        raise ValueError(
            f"A batch's last item could be its labels, or the model's optional argument {names[last]!r}. "
            f"Give batches as dicts, such as {{{names[0]!r}: ..., 'labels': ...}}."
        )
    return last if is_labels else len(items)


def _ends_in_labels(items: tuple[Any, ...], name: str, parameters: Parameters) -> bool | None:
    """Or else in the optional argument of that name. None if there is no telling."""
    first, x = (from_array(item, torch.float64) for item in (items[0], items[-1]))
    is_tensor = isinstance(x, Tensor) and isinstance(first, Tensor)
    is_whole = is_tensor and x.dtype in (torch.int32, torch.int64)
    has_ignored = is_whole and bool((x == IGNORED).any())
    is_mask = "mask" in name and is_tensor and x.ndim > 1 and is_binary(x)
    if _is_label_key(name, parameters):
        return True
    if name in _AFTER_TOKENS and not is_mask:
        is_text = is_whole and ("mask" in name or torch.equal(x, first))
        if _are_classes(x) or has_ignored or is_text:
            return True
    if len(items) - 1 == parameters.usual:
        return None if is_mask else True
    looks_like_labels = _are_classes(x) or has_ignored or (is_whole and name in _TARGET_KEYS)
    return None if looks_like_labels and len(items) != parameters.usual else False


def _is_label_key(key: str, parameters: Parameters) -> bool:
    """Hugging Face's models take `labels`, but only to compute a loss."""
    if key in parameters.keywords:
        return key == "labels" and key not in parameters.required
    return key in _LABEL_KEYS or (key in _TARGET_KEYS and not parameters.more_keywords)


def _is_text(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and all(isinstance(item, str) for item in x)


def _are_classes(x: Any) -> bool:
    """Whether it is one whole number for each sample."""
    x = from_array(x, torch.float64)
    if isinstance(x, Tensor):
        return x.ndim == 1 and not x.is_floating_point() and x.dtype != torch.bool
    return isinstance(x, list) and bool(x) and all(isinstance(item, int) for item in x)


def _floating(tensors: Iterable[Any]) -> torch.dtype:
    dtypes = (getattr(x, "dtype", torch.int64) for x in tensors)
    return next((dtype for dtype in dtypes if dtype.is_floating_point), torch.get_default_dtype())


def _expected(found: object) -> str:
    return (
        "Data for calibration or for checks must be a tensor or an array, a tuple or dict of those, a "
        f"Dataset, or an iterable of such batches; found {type(found).__name__}."
    )
