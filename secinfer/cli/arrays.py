"""Between .npy or .npz files and a model's arguments and results."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from secinfer.batches import Call
from secinfer.errors import FormatError
from secinfer.frontend.signature import Slot, Structure


def read_calls(path: Path, arguments: Structure, names: Sequence[str]) -> list[Call]:
    """The file's arrays go to the tensor arguments, by those names if they have them, and else in order.

    A model with no batch axis is called as often as its first axis fits into the arrays'.
    """
    arrays, slots = _read(path), arguments.slots
    if all(name in arrays for name in names):
        arrays = {name: arrays[name] for name in names}
    if len(arrays) != len(slots):
        raise ValueError(
            f"{path} holds {len(arrays)} array(s), {', '.join(arrays)}, and the model takes "
            f"{len(slots)}. Store only those, in order, or name them {', '.join(names)}."
        )
    tensors = [
        _convert(x, slot, f"{name} in {path}") for (name, x), slot in zip(arrays.items(), slots, strict=True)
    ]
    pairs = list(zip(tensors, slots, strict=True))
    counts = {len(x) / slot.shape[0] if x.ndim and slot.shape and slot.shape[0] else 1.0 for x, slot in pairs}
    if (
        any(slot.batch for slot in slots)
        or len(counts) > 1
        or not (count := counts.pop()).is_integer()
        or count < 2
    ):
        return [Call(*arguments.filled(tensors))]
    return [
        Call(*arguments.filled(parts)) for parts in zip(*(x.chunk(int(count)) for x in tensors), strict=True)
    ]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file for its owner alone, which takes that path once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}") as folder:
        with os.fdopen(
            os.open(draft := Path(folder, "draft"), os.O_WRONLY | os.O_CREAT, 0o600), "wb"
        ) as file:
            yield file
        draft.replace(path)


def write_results(file: IO[bytes], results: Sequence[Any], *, archive: bool) -> None:
    """Several calls' results go end to end. An archive names each tensor by its place in the result."""
    parts: dict[str, list[Tensor]] = {}
    for result in results:
        for place, leaf in pytree.tree_flatten_with_path(result)[0]:
            if isinstance(leaf, Tensor):
                name = ".".join(str(step).strip("[].'") for step in place) or "output"
                parts.setdefault(name, []).append(leaf.float() if leaf.dtype == torch.bfloat16 else leaf)
    arrays = {
        name: (x[0] if len(x) == 1 else torch.cat(torch.atleast_1d(x))).numpy() for name, x in parts.items()
    }
    if archive:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    else:
        (array,) = arrays.values()
        np.save(file, array)


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            return {"the array": content} if isinstance(content, np.ndarray) else dict(content)
        except Exception as error:  # NumPy, zipfile and zlib raise many kinds
            raise FormatError(f"{path} is not a whole .npy or .npz file of numbers.") from error


def _convert(array: Any, slot: Slot, what: str) -> Tensor:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise FormatError(f"{what} is not an array of real numbers.")
    given = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    tensor = given.to(slot.dtype)
    if not slot.dtype.is_floating_point and not torch.equal(tensor.to(given.dtype), given):
        raise ValueError(f"{what} has values that the model's {slot.dtype} cannot hold.")
    return tensor
