from unittest.mock import patch

import pytest
import torch

from secinfer import SecureModule
from secinfer.frontend.lowerings.registry import lowerings
from secinfer.frontend.onnx.operators import OPERATORS


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """A script's globals, in an empty folder. What it seeds, registers or starts reaches no other test."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    with torch.random.fork_rng(devices=[]), patch.dict(lowerings()), patch.dict(OPERATORS):
        yield names
    for value in names.values():
        if isinstance(value, SecureModule):
            value.close()
    names.clear()
