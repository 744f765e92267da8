"""The compiler proves that the gates' source neither branches on a secret nor uses one as an address."""

import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def compile_gates(*folders):
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", *(f"-I{folder}" for folder in folders)]
    return subprocess.run([*command, HERE / "opaque_lanes.cpp"], capture_output=True, text=True)


def test_the_gates_use_secrets_only_in_bitwise_operations():
    compiled = compile_gates(CSRC)
    assert compiled.returncode == 0, compiled.stderr


def test_the_check_catches_a_branch_on_a_colour(tmp_path):
    source, masked = (CSRC / "garbling" / "gates.h").read_text(), "(mask & if_set) ^ (~mask & if_clear)"
    assert masked in source
    (tmp_path / "garbling").mkdir()
    (tmp_path / "garbling" / "gates.h").write_text(source.replace(masked, "mask ? if_set : if_clear"))
    assert "bool" in compile_gates(tmp_path, CSRC).stderr
