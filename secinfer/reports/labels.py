"""Finds the labels in a batch, and lines them up with the output that they judge."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path

from secinfer.batches import IGNORED, Batch, from_array, is_binary
from secinfer.frontend.signature import Signature, Slot


class Labels(NamedTuple):
    """Shaped [samples, *slot.shape], but for `axis`."""

    values: Tensor
    axis: int | None  # of the output's scores, if the values are classes; they have size 1 along it
    repeat_tokens: bool  # as a causal language model's do, which Hugging Face shifts in the loss


def judged_output(signature: Signature) -> tuple[int, str]:
    """The position and the name of the output called `logits`, or else of the first."""
    results = signature.results
    filled = results.filled([torch.empty(slot.shape, device="meta") for slot in results.slots])
    names = [keystr(path) for path, x in tree_flatten_with_path(filled)[0] if isinstance(x, Tensor)]
    position = next((at for at, name in enumerate(names) if name in ("['logits']", ".logits")), 0)
    return position, f"output{names[position]}"


def find_labels(
    batch: Batch, slot: Slot, samples: int, tokens: Any = None, classes: int | None = None
) -> Labels | None:
    """`tokens` are the call's `input_ids`. An output that is already a class is one of `classes`."""
    if not batch.extras:
        return None
    if len(batch.extras) > 1:
        raise ValueError(
            f"A batch has {' and '.join(batch.extras)} beside the model's arguments, and any could be the "
            "labels. Keep only the labels, or give batches as dicts with the key 'labels'."
        )
    labels = _as_tensor(*batch.extras.values())
    repeat_tokens = _repeat(labels, tokens) and slot.shape[1:2] == labels.shape[1:]
    shape, given = slot.shape_for(samples), _squeezed(labels.shape)
    if not slot.dtype.is_floating_point and given != _squeezed(shape) and is_one_hot(labels):
        labels = labels.byte().argmax(-1)
        given = _squeezed(labels.shape)
    if given == _squeezed(shape):
        if slot.dtype.is_floating_point:
            return Labels(_rows(labels.double(), slot, samples), None, False)
        return Labels(_rows(_as_classes(labels, classes), slot, samples), None, repeat_tokens)
    for axis in class_axes(slot):
        if given == _squeezed((*shape[:axis], *shape[axis + 1 :])):
            narrow = replace(slot, shape=(*slot.shape[:axis], 1, *slot.shape[axis + 1 :]))
            return Labels(_rows(_as_classes(labels, shape[axis]), narrow, samples), axis + 1, repeat_tokens)
    raise ValueError(
        f"The labels have the shape {list(labels.shape)}, and the output {list(shape)}. They must be classes "
        "for its last or its second axis, or else have its shape."
    )


def class_axes(slot: Slot) -> list[int]:
    """Those that could hold scores, likeliest first. Images have their classes before their pixels."""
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


def _repeat(labels: Tensor, tokens: Any) -> bool:
    if not isinstance(tokens, Tensor) or labels.ndim != 2 or labels.shape != tokens.shape:
        return False
    return bool(((labels == tokens.cpu()) | (labels == IGNORED)).all())


def _as_classes(labels: Tensor, classes: int | None) -> Tensor:
    if labels.is_floating_point() and labels.frac().any():
        raise ValueError("The output is judged by its classes, but the labels are not whole numbers.")
    labels = labels.long()
    if classes and len(strays := labels[(labels != IGNORED) & ((labels < 0) | (labels >= classes))]):
        raise ValueError(
            f"The output has {classes} classes, numbered from 0, but there is a label {int(strays[0])}. "
            f"Give {IGNORED} for any that should not count."
        )
    return labels


def is_one_hot(labels: Tensor, axis: int = -1) -> bool:
    return labels.ndim > 0 and is_binary(labels) and bool((labels.sum(axis) == 1).all())


def _rows(labels: Tensor, slot: Slot, samples: int) -> Tensor:
    return slot.to_rows(labels.reshape(slot.shape_for(samples)), samples).view(samples, *slot.shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
