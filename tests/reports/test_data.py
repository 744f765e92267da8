import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from secinfer.batches import Parameters, read_batches


class Rows:
    """Like a Hugging Face data set, it is no torch Dataset, and holds Python's lists."""

    def __init__(self, x, y):
        self.x, self.y = x.tolist(), y.tolist()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        return {"features": self.x[at], "label": self.y[at], "idx": at, "sentence": "text"}


class Frame(Rows):
    """Like a data frame, it can be indexed, but not by sample."""

    def __init__(self, x):
        self.x = x.numpy()

    def __array__(self, dtype=None, copy=None):
        return self.x


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.pairs = list(zip(x.double().numpy(), y.tolist(), strict=True))

    def __iter__(self):
        return iter(self.pairs)


FORMS = {
    "tuple": lambda x, y: (x, y),
    "a loader's batch": lambda x, y: [x, y],
    "arrays": lambda x, y: (x.double().numpy(), y.numpy()),
    "list of labels": lambda x, y: (x, y.tolist()),
    "one-hot": lambda x, y: [x, F.one_hot(y, 5).float()],
    "column": lambda x, y: (x, y[:, None].float()),
    "dict": lambda x, y: {"input": x, "labels": y},
    "dict of other names": lambda x, y: {"image": x, "target": y},
    "dict and labels": lambda x, y: ({"input": x}, y),
    "dataset": TensorDataset,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), batch_size=33),
    "generator": lambda x, y: zip(x.split(70), y.split(70), strict=True),
    "rows": Rows,
    "stream": Stream,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_inputs_and_accuracy(secure, model, x, labels, form):
    calls = [batch.call for batch in read_batches(form(x, labels), Parameters.of_model(model))]
    inputs = torch.cat([[*call.args, *call.kwargs.values()][0] for call in calls])
    assert inputs.dtype == x.dtype
    assert torch.equal(inputs, x)
    report = secure.report(form(x, labels))
    assert (report.samples, report.float_accuracy) == (200, 0.8)
    assert report.accuracy == int((secure.simulate(x).argmax(1) == labels).sum()) / 200


@pytest.mark.parametrize(
    "form", [np.asarray, Frame, lambda x: x.split(50), lambda x: x.split(150), lambda x: list(x.split(100))]
)
def test_unlabelled_forms(secure, x, form):
    report = secure.report(form(x))
    assert (report.samples, report.accuracy, report.task) == (200, None, "unlabelled")
    assert report.agreement > 0.9


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda x, y: [], "no sample"),
        (lambda x, y: (x[:0], y[:0]), "no sample"),
        (lambda x, y: "test.npy", "found str"),
        (lambda x, y: (x, y[:-1]), r"shape \[199\], and the output \[200, 5\]"),
        (lambda x, y: (x, y + 1), "5 classes, numbered from 0, but there is a label 5"),
        (lambda x, y: (x, y + 0.5), "not whole"),
        (lambda x, y: (x, y / 0), "NaN or infinity in the labels"),
        (lambda x, y: (x, ["cat"] * 200), "must be numbers"),
        (lambda x, y: (x, y, y), "item 1 and item 2"),
        (lambda x, y: [(x, y), x], "some batches have none"),
        (lambda x, y: list(zip(x, y, strict=True)), "looks like one sample"),
        (lambda x, y: {"input": x, "lables": y}, "lables"),
        (lambda x, y: Ragged(), "cannot be stacked"),
    ],
)
def test_bad_data_is_refused_with_its_cause(secure, x, labels, form, message):
    with pytest.raises((ValueError, TypeError), match=message):
        secure.report(form(x, labels))


class Ragged(IterableDataset):
    def __iter__(self):
        return iter([torch.zeros(12), torch.zeros(3)])


class Masked(nn.Module):
    def forward(self, input_ids, attention_mask=None, labels=None): ...


def test_labels_are_told_from_optional_arguments(x, labels):
    def read(data, **known):
        ((call, extras),) = read_batches(data, Parameters(**vars(Parameters.of_model(Masked())) | known))
        return len(call.args), list(call.kwargs), list(extras)

    mask = x > 0
    assert read((x, mask)) == (2, [], [])
    assert read((x, mask, labels)) == (2, [], ["item 2"])
    assert read({"input_ids": x, "labels": labels}) == (0, ["input_ids"], ["'labels'"])
    tokens = x.abs().mul(9).long()
    for targets in labels, tokens, tokens.masked_fill(mask, -100), tokens % 3:
        assert read((tokens, targets)) == read((tokens, targets), usual=2) == (1, [], ["item 1"])
    with pytest.raises(ValueError, match="labels, or the model's optional argument 'attention_mask'"):
        read((tokens, mask.long()), usual=1)

    other = {"positional": ["x", "step"], "required": ["x"], "keywords": ["x", "step"]}
    assert read((x, labels), **other, usual=1) == (1, [], ["item 1"])
    assert read((x, labels), **other, usual=2) == (2, [], [])
    with pytest.raises(ValueError, match="optional argument 'step'"):
        read((x, labels), **other)
    with pytest.raises(TypeError, match="only the keywords"):
        read((x, labels), positional=[])
