"""Runs notebooks and saves their outputs: `python -m scripts.notebooks [NOTEBOOK ...]`, by default all."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    """The notebook after "Run All", with this interpreter and this checkout. A failing cell raises."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            nbformat.read(path, as_version=4),
            config=Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"}),
            resources={"metadata": {"path": path.parent}},
            startup_timeout=120,
            coalesce_streams=True,
            record_timing=False,
            store_widget_state=False,
        )
        return client.execute(env=os.environ | {"PYTHONPATH": str(ROOT)})


def refresh(path: Path) -> None:
    notebook = executed(path)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":  # warnings name this machine's files
                print(f"{path.name}: {output.text}", file=sys.stderr)
                cell.outputs.remove(output)
            elif "data" in output and not any(output.data.values()):  # where a progress bar was
                cell.outputs.remove(output)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or NOTEBOOKS:
        refresh(path)
