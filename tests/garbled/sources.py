"""Compiles a test's C++ against the kernels' headers."""

import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def complaints(*arguments):
    """The compiler's errors, which are empty just if it succeeded."""
    command = ["c++", "-std=c++17", "-w", *arguments, f"-I{CSRC}"]
    compiled = subprocess.run(command, capture_output=True, text=True)
    return f"status {compiled.returncode}: {compiled.stderr}" if compiled.returncode else ""


def changed_header(folder, name, old, new):
    """The option under which a changed copy takes that header's place."""
    source = (CSRC / name).read_text()
    assert old in source
    (folder / name).parent.mkdir()
    (folder / name).write_text(source.replace(old, new))
    return f"-I{folder}"
