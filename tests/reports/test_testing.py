import copy
from collections import OrderedDict

import pytest
import torch
from torch import nn

import secinfer
from secinfer.testing import assert_accuracy, assert_close
from tests.api.helpers import mlp


def test_a_right_module_passes_by_running_the_protocol(secure, model, x, labels):
    secure.last_run = None
    assert_close(secure, model, (x, labels))
    assert secure.last_run.online.bytes
    assert_accuracy(secure, (x, labels), max_drop=3)


def test_failures_name_the_layer_where_the_error_grows(x):
    first, _, second, _, third = copy.deepcopy(mlp())
    with torch.no_grad():  # the same function, but most of the second layer's weights round to zero
        first.weight *= 128
        first.bias *= 128
        second.weight /= 128
    layers = {"first": first, "a": nn.ReLU(), "second": second, "b": nn.ReLU(), "third": third}
    model = nn.Sequential(OrderedDict(layers)).eval()
    with secinfer.compile(model, x, quant=secinfer.ScaleQuant(bits=8)) as secure:
        with pytest.raises(AssertionError, match=r"(?s)tolerance of 2%.*grows most in second \("):
            assert_close(secure, model, iter(x.split(199)))
        data = x, model(x).argmax(1)
        report = secure.report(data)
        drop = 100 * (1 - report.accuracy)
        assert_accuracy(secure, data, max_drop=drop + 0.01)
        with pytest.raises(AssertionError, match=r"(?s)percentage points.*grows most in second"):
            assert_accuracy(secure, data, max_drop=drop - 0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y * 1.1, "this model is not that one"),
        (lambda y: y.where(y < y.max(), torch.nan), "NaN or infinity"),
        (lambda y: y[:, :1], r"is \[200, 5\], and the model's \[200, 1\]"),
        (lambda y: (y, y), "and the model"),
    ],
)
def test_another_model_fails(secure, model, x, change, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(secure, lambda x: change(model(x)), x)


def test_nan_and_empty_data_never_pass(secure, model, x, labels):
    spoiled = x.where(x < x.max(), torch.nan)
    with pytest.raises(AssertionError, match=r"(?s)NaN.*Out of range in argument 'input': 1 of 200"):
        assert_close(secure, model, spoiled)
    with pytest.raises(AssertionError, match="NaN"):
        assert_accuracy(secure, (spoiled, labels), max_drop=100)
    for empty in x[:0], []:
        with pytest.raises(ValueError, match="no sample"):
            assert_close(secure, model, empty)
        with pytest.raises(ValueError, match="no sample"):
            assert_accuracy(secure, empty)
    with pytest.raises(ValueError, match="no label that counts"):
        assert_accuracy(secure, (x, torch.full_like(labels, -100)))
    with pytest.raises(ValueError, match="no labels"):
        assert_accuracy(secure, x)
    with pytest.raises(ValueError, match="max_drop"):
        assert_accuracy(secure, (x, labels), max_drop=float("nan"))
    with pytest.raises(ValueError, match="tolerance"):
        assert_close(secure, model, x, tolerance=float("inf"))


def test_classes_may_differ_only_on_a_near_tie(model, x):
    with secinfer.compile(model, x, output="argmax") as secure:
        assert_close(secure, model, x)
        with pytest.raises(AssertionError, match=r"(?s)wrong in 1 of 200.*not that one"):
            assert_close(secure, lambda x: torch.cat([-model(x[:1]), model(x[1:])]), x)
        with pytest.raises(ValueError, match="there is a label 5"):
            assert_accuracy(secure, (x, model(x).argmax(1) + 1))


def test_a_saved_model_needs_a_tolerance(secure, model, x, labels, tmp_path):
    secure.save(tmp_path)
    with secinfer.load(tmp_path) as loaded:
        with pytest.raises(ValueError, match="pass tolerance="):
            assert_close(loaded, model, x)
        assert_close(loaded, model, x, tolerance=0.02)
        with pytest.raises(secinfer.SecinferError, match="no float model"):
            assert_accuracy(loaded, (x, labels))
