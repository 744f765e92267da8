"""Testing: keep a model fit for secure inference as it changes. Run `pytest examples/06_pytest.py`."""

from collections.abc import Iterator

import pytest
from digits import CNN, test_images, test_labels, train_images, trained_cnn

import secinfer
from secinfer.testing import assert_accuracy, assert_close


@pytest.fixture(scope="module")
def model() -> CNN:
    return trained_cnn()


@pytest.fixture(scope="module")
def secure(model: CNN) -> Iterator[secinfer.SecureModule]:
    with secinfer.compile(model, train_images) as secure:
        yield secure


def test_the_protocol_follows_the_model(secure: secinfer.SecureModule, model: CNN) -> None:
    assert_close(secure, model, test_images[:64])


def test_little_accuracy_is_lost(secure: secinfer.SecureModule) -> None:
    assert_accuracy(secure, (test_images, test_labels), max_drop=0.6)  # percentage points


def test_an_image_fits_its_traffic_budget(secure: secinfer.SecureModule) -> None:
    assert secure.report().cost.online.bytes < 100_000


def test_a_failure_names_the_layer(model: CNN) -> None:
    coarse = secinfer.compile(model, train_images, quant=secinfer.ScaleQuant(bits=2))
    with pytest.raises(AssertionError, match="The error grows most in"):
        assert_accuracy(coarse, (test_images, test_labels), max_drop=0.6)
