"""Accuracy and agreement, for whichever task the outputs and all the labels turn out to fit."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

from torch import Tensor

from secinfer.batches import IGNORED, is_binary
from secinfer.frontend.signature import Slot
from secinfer.reports.labels import Labels, class_axes, is_one_hot

Task: TypeAlias = Literal["next tokens", "classes", "probabilities", "logits", "regression", "unlabelled"]
"""The first that fits all the data is taken."""

_SLACK = 0.05  # by which a probability in fixed point may pass 0 or 1


class Score(NamedTuple):
    """Shares of `predictions`. A figure that the data or the module cannot give is None."""

    task: Task = "unlabelled"
    predictions: int = 0
    accuracy: float | None = None
    float_accuracy: float | None = None
    agreement: float | None = None
    rmse: float | None = None
    float_rmse: float | None = None


@dataclass
class _Sums:
    """Of right answers, or of squared errors in a regression."""

    count: int = 0
    secure: float = 0
    plain: float = 0
    same: int = 0


class Scorer:
    """One batch cannot tell what the task is, so it keeps count for each until some batch rules it out."""

    def __init__(self) -> None:
        self._sums: dict[Task, _Sums] = {}
        self._has_float = False

    def add(
        self, slot: Slot, secure: Tensor, plain: Tensor | None, in_range: Tensor, labels: Labels | None
    ) -> None:
        """The outputs are [samples, size]. A sample out of range gets every answer wrong."""
        self._has_float = plain is not None
        shape = (len(secure), *slot.shape)
        secure, plain = secure.view(shape), (secure if plain is None else plain).reshape(shape)
        in_range = in_range.view(-1, *[1] * len(slot.shape))
        found: dict[Task, _Sums] = {}

        def tally(task: Task, answers: Tensor, floats: Tensor, truth: Tensor, sound: Tensor) -> None:
            counts = (truth != IGNORED).expand_as(answers)
            right, same = (answers == truth) & in_range, (answers == floats) & in_range & sound
            parts = counts, right, (floats == truth) & sound, same
            found[task] = _Sums(*(int((x & counts).sum()) for x in parts))

        def by_class(task: Task, axis: int | None, truth: Tensor | None) -> None:
            """With no axis of scores, the outputs are classes already."""
            answers, floats = (y if axis is None else y.argmax(axis, keepdim=True) for y in (secure, plain))
            sound = finite if axis is None else finite.all(axis, keepdim=True)
            tally(task, answers, floats, floats if truth is None else truth, sound)

        axes, finite = [axis + 1 for axis in class_axes(slot)], plain.isfinite()
        if labels is None:
            found["unlabelled"] = _Sums()
            if not slot.dtype.is_floating_point:
                by_class("unlabelled", None, None)
            elif (last := len(slot.shape)) in axes and last <= 3:  # an image's last axis holds no classes
                by_class("unlabelled", last, None)
        elif labels.axis is not None or not slot.dtype.is_floating_point:
            by_class("classes", labels.axis, labels.values)
            if labels.repeat_tokens:
                following = labels.values.roll(-1, 2)
                following[:, :, -1] = IGNORED
                by_class("next tokens", labels.axis, following)
        else:
            truth = labels.values
            if axis := next((axis for axis in axes if is_one_hot(truth, axis)), None):
                by_class("classes", axis, truth.argmax(axis, keepdim=True))
            if is_binary(truth[truth != IGNORED]):
                tally("logits", secure > 0, plain > 0, truth, finite)
                if not ((plain < -_SLACK) | (plain > 1 + _SLACK)).any():
                    tally("probabilities", secure > 0.5, plain > 0.5, truth, finite)
            kept = in_range.expand_as(truth)
            errors = (float((y - truth)[kept].square().sum()) for y in (secure, plain))
            found["regression"] = _Sums(int(kept.sum()), next(errors), next(errors))
        self._merge(found)

    def score(self) -> Score:
        task, sums = next(iter(self._sums.items()), (Score().task, _Sums()))
        if not sums.count:
            return Score(task)
        secure, plain, same = (x / sums.count for x in (sums.secure, sums.plain, sums.same))
        if task == "regression":
            float_rmse = math.sqrt(plain) if self._has_float else None
            return Score(task, sums.count, rmse=math.sqrt(secure), float_rmse=float_rmse)
        score = Score(task, sums.count, agreement=same)
        if task != "unlabelled":
            score = score._replace(accuracy=secure, float_accuracy=plain)
        return score if self._has_float else score._replace(float_accuracy=None, agreement=None)

    def _merge(self, found: dict[Task, _Sums]) -> None:
        possible = self._sums or {task: _Sums() for task in get_args(Task)}
        self._sums = {task: sums for task, sums in possible.items() if task in found}
        if not self._sums:
            raise ValueError("The batches' labels are not all of one kind, or some batches have none.")
        for task, sums in self._sums.items():
            for name, count in vars(found[task]).items():
                vars(sums)[name] += count
