"""What only a compiler can check: that the gates take constant time, and VNNI on a processor without it."""

import ctypes
import platform
from pathlib import Path

import pytest
import torch

from secinfer.ops.digits import DigitConvolution
from secinfer.ops.geometry import Geometry
from tests.garbled.sources import changed_header, complaints, needs_compiler

HERE = Path(__file__).parent

pytestmark = needs_compiler


def test_the_gates_use_secrets_only_in_arithmetic():
    assert not complaints("-fsyntax-only", HERE / "opaque_lanes.cpp")


def test_the_check_catches_a_lookup_by_a_secret(tmp_path):
    indexing = changed_header(tmp_path, "residues/gates.h", "function[value]", "function[distance]")
    assert "operator[]" in complaints("-fsyntax-only", indexing, HERE / "opaque_lanes.cpp")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is x86's")
def test_the_vnni_kernel_with_its_instruction_emulated(tmp_path):
    library, rows, depth, outputs = tmp_path / "vnni.so", 29, 1001, 37
    assert not complaints(
        "-shared", "-fPIC", f"-I{HERE / 'vnni'}", HERE / "vnni" / "dense.cpp", "-o", library
    )
    for prime in (2, 23, 127):
        x, weight = torch.randint(
            prime, (rows + outputs, depth), generator=torch.Generator().manual_seed(0)
        ).split([rows, outputs])
        panels = DigitConvolution(Geometry.dense(1, depth, outputs), weight, prime)._panels
        tensors = x.to(torch.uint8), panels, torch.empty(rows, outputs, dtype=torch.uint8)
        ctypes.CDLL(library).dense(
            *(ctypes.c_void_p(t.data_ptr()) for t in tensors), rows, depth, outputs, prime
        )
        assert torch.equal(tensors[2].long(), x @ weight.T % prime)
