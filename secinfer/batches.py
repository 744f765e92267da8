"""Reads the forms that calibration data comes in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.export import ExportedProgram

from secinfer.frontend.declared import positional_names


class Call(NamedTuple):
    """The arguments of one call of the model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def read_batches(data: Any, model: nn.Module | ExportedProgram) -> Iterator[Call]:
    """A tensor, a tuple or a dict is one batch. Anything else is an iterable of them."""
    if not isinstance(data, Iterable) or isinstance(data, str | bytes):
        raise TypeError(_expected(data))
    for batch in [data] if isinstance(data, Tensor | tuple | Mapping) else data:
        if isinstance(batch, Call):
            yield batch
        elif isinstance(batch, Tensor):
            yield Call((batch,), {})
        elif isinstance(batch, Mapping):
            yield Call((), dict(batch))
        elif isinstance(batch, tuple | list):
            yield Call(_without_labels(tuple(batch), model), {})
        else:
            raise TypeError(_expected(batch))


def _without_labels(batch: tuple[Any, ...], model: nn.Module | ExportedProgram) -> tuple[Any, ...]:
    """A DataLoader's batches end in labels, for which the model has no parameter."""
    if isinstance(model, ExportedProgram):
        return batch
    names, takes_more = positional_names(model)
    return batch if takes_more else batch[: len(names)]


def _expected(found: object) -> str:
    return (
        "calibration must be a tensor, a tuple or dict of tensors, or an iterable of such batches; "
        f"found {type(found).__name__}."
    )
