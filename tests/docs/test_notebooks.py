"""The notebooks run, and their saved outputs are fit to be read on a git host."""

import re

import huggingface_hub
import nbformat
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from scripts.notebooks import NOTEBOOKS, executed

every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def skip_without_its_download(path):
    for cell in code_cells(nbformat.read(path, as_version=4)):
        for name in re.findall(r'^checkpoint = "(.+)"', cell.source, re.MULTILINE):
            try:
                huggingface_hub.hf_hub_download(name, "config.json")
            except LocalEntryNotFoundError:
                pytest.skip(f"{name} cannot be downloaded")


@every_notebook
def test_a_notebook_runs(path):
    skip_without_its_download(path)
    assert all(cell.execution_count for cell in code_cells(executed(path)))


@every_notebook
def test_the_saved_outputs_are_those_of_one_clean_run(path):
    """`python -m scripts.notebooks` saves such a run."""
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    assert not [x for x in outputs if x.output_type == "error" or x.get("name") == "stderr"]
    for output in outputs:
        output.get("data", {}).pop("image/png", None)
    assert not re.findall(r"(?<!\w)/(?:home|root|tmp|usr|var|opt|Users)/\S*|site-packages", str(outputs))
