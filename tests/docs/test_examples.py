"""The examples run. Their own assertions check what they teach."""

import os
import re
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT, free_ports

EXAMPLES = sorted(ROOT.glob("examples/[0-9]*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(path, namespace, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    source = path.read_text(encoding="utf-8")
    if "\ndef test_" in source:
        subprocess.run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", path], check=True)
        return
    monkeypatch.setattr(sys, "argv", [str(path), str(free_ports())])
    exec(compile(source, path, "exec"), namespace)
    printed = capsys.readouterr().out
    assert printed
    assert all(float(percent) > 95 for percent in re.findall(r"accuracy: ([\d.]+)%", printed))
