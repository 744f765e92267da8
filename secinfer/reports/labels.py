"""Finds the labels in a batch, and lines them up with the output that they judge."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path

from secinfer.batches import Batch, from_array
from secinfer.frontend.signature import Signature, Slot

IGNORED = -100  # torch's and Hugging Face's label for a position that does not count


class Labels(NamedTuple):
    """Shaped [samples, *slot.shape], but for `axis`."""

    values: Tensor
    axis: int | None  # of the output's scores, if the values are classes; they have size 1 along it


def judged_output(signature: Signature) -> tuple[int, str]:
    """The position and the name of the output called `logits`, or else of the first."""
    results = signature.results
    filled = results.filled([torch.empty(slot.shape, device="meta") for slot in results.slots])
    names = [keystr(path) for path, x in tree_flatten_with_path(filled)[0] if isinstance(x, Tensor)]
    position = next((at for at, name in enumerate(names) if name in ("['logits']", ".logits")), 0)
    return position, f"output{names[position]}"


def find_labels(batch: Batch, slot: Slot, samples: int) -> Labels | None:
    if not batch.extras:
        return None
    if len(batch.extras) > 1:
        raise ValueError(
            f"A batch has {' and '.join(batch.extras)} beside the model's arguments, and any could be the "
            "labels. Keep only the labels, or give batches as dicts with the key 'labels'."
        )
    labels = _as_tensor(*batch.extras.values())
    if _is_own_text(labels, batch, slot):
        labels = F.pad(labels[:, 1:], (0, 1), value=IGNORED)
    shape, given = slot.shape_for(samples), _squeezed(labels.shape)
    if not slot.dtype.is_floating_point and given != _squeezed(shape) and is_one_hot(labels):
        labels = labels.byte().argmax(-1)
        given = _squeezed(labels.shape)
    if given == _squeezed(shape):
        if not (slot.dtype.is_floating_point or _is_whole(labels)):
            raise ValueError("The module gives classes, but the labels are not whole numbers.")
        return Labels(_rows(labels, slot, samples), None)
    for axis in _class_axes(slot):
        if given == _squeezed((*shape[:axis], *shape[axis + 1 :])):
            _check_classes(labels, shape[axis])
            narrow = replace(slot, shape=(*slot.shape[:axis], 1, *slot.shape[axis + 1 :]))
            return Labels(_rows(labels.long(), narrow, samples), axis + 1)
    raise ValueError(
        f"The labels have the shape {list(labels.shape)}, and the output {list(shape)}. They must be classes "
        "for its last or its second axis, or else have its shape."
    )


def last_axis(slot: Slot) -> int | None:
    """Of [samples, *slot.shape], if it can hold scores for classes."""
    return len(slot.shape) if len(slot.shape) - 1 in _class_axes(slot) else None


def _class_axes(slot: Slot) -> list[int]:
    """Likeliest first. Images have their classes before their pixels."""
    last = len(slot.shape) - 1
    axes = (1, last) if last > 2 else (last, 1)
    batch = slot.batch.axis if slot.batch else None
    floating = slot.dtype.is_floating_point
    return [
        axis for axis in axes if floating and 0 <= axis <= last and axis != batch and slot.shape[axis] > 1
    ]


def _as_tensor(labels: Any) -> Tensor:
    try:
        tensor = torch.as_tensor(
            labels if isinstance(labels, Tensor) else from_array(np.asarray(labels), torch.float64)
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"Labels must be numbers, in a tensor, an array or a list. These are not: {error}"
        ) from error
    if not tensor.isfinite().all():
        raise ValueError("There is NaN or infinity in the labels.")
    return tensor.detach().cpu()


def _is_own_text(labels: Tensor, batch: Batch, slot: Slot) -> bool:
    """Hugging Face gives a causal language model its own tokens as labels, and shifts them in the loss."""
    tokens = batch.call.kwargs.get("input_ids")
    if not isinstance(tokens, Tensor) or labels.ndim != 2 or labels.shape != tokens.shape:
        return False
    return slot.shape[1:2] == labels.shape[1:] and bool(
        ((labels == tokens.cpu()) | (labels == IGNORED)).all()
    )


def _check_classes(labels: Tensor, classes: int) -> None:
    if not _is_whole(labels):
        raise ValueError(f"The output has {classes} classes, but the labels are not whole numbers.")
    labels = labels.long()
    if len(strays := labels[(labels != IGNORED) & ((labels < 0) | (labels >= classes))]):
        raise ValueError(
            f"The output has {classes} classes, numbered from 0, but there is a label {int(strays[0])}. "
            f"Give {IGNORED} for any that should not count."
        )


def _is_whole(labels: Tensor) -> bool:
    return not (labels.is_floating_point() and labels.frac().any())


def is_one_hot(labels: Tensor) -> bool:
    return labels.ndim > 0 and bool(((labels == 0) | (labels == 1)).all() and (labels.sum(-1) == 1).all())


def _rows(labels: Tensor, slot: Slot, samples: int) -> Tensor:
    return slot.to_rows(labels.reshape(slot.shape_for(samples)), samples).view(samples, *slot.shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
