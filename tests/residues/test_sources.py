"""What only a compiler can check: that the gates take constant time, and VNNI on a processor without it."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from secinfer.ops.digits import DigitConvolution
from secinfer.ops.geometry import Geometry

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def compiler(*arguments):
    return subprocess.run(
        ["c++", "-std=c++17", "-w", *arguments, f"-I{CSRC}"], capture_output=True, text=True
    )


def test_the_gates_use_secrets_only_in_arithmetic():
    compiled = compiler("-fsyntax-only", HERE / "opaque_lanes.cpp")
    assert compiled.returncode == 0, compiled.stderr


def test_the_check_catches_a_lookup_by_a_secret(tmp_path):
    source, scanned = (CSRC / "residues" / "gates.h").read_text(), "function[value]"
    assert scanned in source
    (tmp_path / "residues").mkdir()
    (tmp_path / "residues" / "gates.h").write_text(source.replace(scanned, "function[distance]"))
    assert "operator[]" in compiler("-fsyntax-only", f"-I{tmp_path}", HERE / "opaque_lanes.cpp").stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="VNNI is x86's")
def test_the_vnni_kernel_with_its_instruction_emulated(tmp_path):
    library, rows, depth, outputs = tmp_path / "vnni.so", 29, 1001, 37
    compiled = compiler("-shared", "-fPIC", f"-I{HERE / 'vnni'}", HERE / "vnni" / "dense.cpp", "-o", library)
    assert compiled.returncode == 0, compiled.stderr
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
