"""What cannot run on a GPU says why, and never runs on the CPU instead."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn

import secinfer
from secinfer.ops.devices import find_devices

LOADER = "secinfer.ops.devices.load_kernels"


@pytest.fixture
def two_cards(monkeypatch):
    """What torch reports on a machine that is fit for use, with the second card as the current one."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
    monkeypatch.setattr(LOADER, lambda name: True)
    return monkeypatch


def compile_on(device):
    return secinfer.compile(nn.Linear(2, 2).eval(), device=device)


@pytest.mark.usefixtures("two_cards")
def test_devices_get_their_index():
    found = find_devices(["cuda", torch.device("cuda", 0), "cpu:0"])
    assert list(map(str, found)) == ["cuda:1", "cuda:0", "cpu"]


@pytest.mark.parametrize(
    ("fact", "value", "complaint"),
    [
        ("torch.version.cuda", None, "built without CUDA. Install a CUDA build of torch"),
        ("torch.cuda.is_available", lambda: False, "sees no GPU. Check the driver"),
        ("torch.cuda.device_count", lambda: 1, r"sees 1 GPU\(s\)"),
        ("torch.cuda.get_device_capability", lambda index: (7, 5), "Card 1 has compute capability 7.5"),
        (LOADER, lambda name: False, "without its CUDA kernels.*SECINFER_CUDA=1"),
        (LOADER, Mock(side_effect=OSError("no libcudart")), "do not load.*no libcudart.*SECINFER_CUDA=1"),
    ],
)
def test_an_unfit_machine_says_why(two_cards, fact, value, complaint):
    two_cards.setattr(fact, value)
    with pytest.raises(secinfer.ResourceError, match=complaint):
        compile_on(["cpu", "cuda:1"])


@pytest.mark.parametrize(
    "device", ["gpu", "mps", "meta", "cuda:", "cuda:-1", "cuda:256", "", [], ["cpu", "xpu"]]
)
def test_other_names_are_refused(device):
    with pytest.raises(ValueError, match="device must"):
        compile_on(device)


@pytest.mark.parametrize("device", [0, None, [0], {"cpu"}])
def test_other_types_are_refused(device):
    with pytest.raises(TypeError, match="device must"):
        compile_on(device)
