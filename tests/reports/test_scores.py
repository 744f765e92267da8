import pytest
import torch
import torch.nn.functional as F

from secinfer.batches import Batch, Call
from secinfer.frontend.signature import BatchAxis, Slot
from secinfer.reports.error import Error
from secinfer.reports.labels import find_labels
from secinfer.reports.scores import Scorer
from tests.api.helpers import noise, relative_error


def score(*batches, axis=0, tokens=None):
    """Each batch is the secure output, the float one and the labels."""
    scorer = Scorer()
    for secure, plain, labels in batches:
        samples = secure.shape[axis]
        slot = Slot(tuple(secure.narrow(axis, 0, 1).shape), secure.dtype, BatchAxis(axis))
        found = find_labels(Batch(Call((), {}), {"labels": labels}), slot, samples, tokens)
        rows = (slot.to_rows(y, samples) for y in (secure, plain))
        scorer.add(slot, *rows, torch.ones(samples, dtype=torch.bool), found)
    return scorer.score()


@pytest.mark.parametrize(
    ("shape", "classes", "batch"),
    [((6, 7, 4), 2, 0), ((7, 6, 4), 2, 1), ((6, 4, 7), 1, 0), ((6, 4, 4, 4), 1, 0)],
    ids=["tokens", "batch second", "channels first", "pixels"],
)
def test_an_answer_for_each_position(shape, classes, batch):
    secure, plain = noise(*shape), noise(*shape, seed=1)
    labels = plain.argmax(classes)
    labels[:2] = -100
    found = score((secure, plain, labels), axis=batch)
    assert (found.predictions, found.float_accuracy) == (labels[2:].numel(), 1)
    assert (
        found.accuracy == found.agreement == int((secure.argmax(classes) == labels).sum()) / found.predictions
    )


def test_a_language_model_is_judged_on_the_next_token():
    tokens = noise(3, 6, 9).argmax(2)
    logits = F.one_hot(tokens.roll(-1, 1), 9).float()
    found = score((logits, logits, tokens), tokens=tokens)
    assert (found.task, found.predictions, found.accuracy) == ("next tokens", 15, 1)


def test_a_masked_model_is_not_though_a_batch_repeats_its_tokens():
    tokens = noise(3, 6, 9).argmax(2)
    kept, masked = ((F.one_hot(y, 9).float(),) * 2 + (y,) for y in (tokens, (tokens + 1) % 9))
    found = score(kept, masked, tokens=tokens)
    assert (found.task, found.predictions, found.accuracy) == ("classes", 36, 1)


def test_one_hot_pixels_and_ignored_binary_labels():
    y = noise(6, 3, 4, 5)
    found = score((y, y, F.one_hot(y.argmax(1)).movedim(-1, 1)))
    assert (found.task, found.predictions, found.accuracy) == ("classes", 120, 1)
    found = score((y, y, (y > 0).long().masked_fill(y > 1, -100)))
    assert (found.task, found.predictions, found.accuracy) == ("logits", int((y <= 1).sum()), 1)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("squash", "task"), [(torch.sigmoid, "probabilities"), (torch.clone, "logits")])
def test_binary_labels(width, squash, task):
    y = noise(40, width)
    found = score((squash(-y), squash(y), (y > 0).float().squeeze()))
    assert (found.task, found.accuracy, found.float_accuracy, found.agreement) == (task, 0, 1, 0)


def test_a_regression_whose_first_batch_looks_binary():
    y = torch.tensor([[1.0], [0.3], [7.0]])
    found = score((y[:1] + 2, y[:1], y[:1]), (y[1:] - 2, y[1:], y[1:, 0]))
    assert (found.task, found.accuracy, found.float_rmse) == ("regression", None, 0)
    assert found.rmse == pytest.approx(2)


def test_classes_against_one_hot_labels():
    classes = torch.tensor([0, 2, 1, 1])
    assert score((classes, classes, F.one_hot(torch.tensor([0, 2, 1, 0])))).accuracy == 0.75


def test_an_error_in_pieces_is_that_of_the_whole():
    expected = 1000 + noise(50, 7) + torch.arange(50)[:, None]
    actual, error = (expected * 2).round(), Error()
    for parts in zip(expected.split(8), actual.split(8), strict=True):
        error.add(*parts, unit=0.5)
    assert error.value == pytest.approx(relative_error(actual / 2, expected), rel=1e-3)
