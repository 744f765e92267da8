"""Models that earlier versions saved must still load, and run from their roles' files."""

import pytest
import torch
from safetensors.torch import load_file

import secinfer
from secinfer.backends import BACKENDS
from secinfer.runtime.saved.model import FORMAT
from tests.deploy.make_fixtures import FIXTURES
from tests.deploy.models import assert_like_simulation

KEPT = {path.name for path in FIXTURES.iterdir()} | {f"format{FORMAT}-{backend}" for backend in BACKENDS}


@pytest.mark.parametrize("name", sorted(KEPT))
def test_a_kept_model_gives_the_results_that_it_gave(name):
    example = load_file(FIXTURES / name / "example.safetensors")
    with secinfer.load(FIXTURES / name) as loaded:
        assert torch.equal(loaded.simulate(example["x"]), example["y"])
        assert_like_simulation(loaded(example["x"]), loaded, example["x"])
