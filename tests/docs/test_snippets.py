"""Every snippet in the manual runs as it stands."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer

from secinfer.cli import app
from secinfer.errors import FormatError
from secinfer.runtime.cluster.config import Cluster
from secinfer.runtime.cluster.keygen import make_key
from tests.docs.pages import PAGES, ROOT, Shell, blocks_of

SHARED_NAMES = blocks_of(ROOT / "docs" / "usage.md")[0]
EXCUSED = [block for page in PAGES for block in blocks_of(page) if block.excuse]


def follow(page, namespace):
    with Shell() as shell:
        for block in (SHARED_NAMES, *blocks_of(page)):
            assert block.language in ("python", "sh", "toml", "text"), f"{block} must name its language"
            if block.excuse:
                continue
            if block.language == "python":
                exec(block.compiled(), namespace)
            elif block.language == "sh":
                shell.run(block)
            elif block.language == "toml":
                read_cluster_file(block)


def read_cluster_file(block):
    """Reading one looks up no host, and calls none."""
    tomllib.loads(block.code)
    folder = Path(f"cluster{block.line}")
    for name in re.findall(r'certificate = "(\w+)\.crt"', block.code):
        make_key(folder, name)
    (folder / "cluster.toml").write_text(block.code)
    Cluster(folder / "cluster.toml")


def check_without_running(block):
    if block.language == "python":
        block.compiled()
        return
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    commands = typer.main.get_command(app).commands
    for name, words in re.findall(r"\bsecinfer (\w+)(.*)", block.code.replace("\\\n", " ")):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", words)) <= known, block


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, namespace):
    follow(page, namespace)


@pytest.mark.parametrize("block", EXCUSED, ids=str)
def test_a_block_that_cannot_run_here(block):
    check_without_running(block)
    pytest.skip(f"{block} is only parsed: {block.excuse}")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nassert len(x) == 0\n```", AssertionError),
        ("- In a list:\n  ```python\n  secinfer.compiled\n  ```", AttributeError),
        ("```sh\nfalse | cat\ntrue\n```", AssertionError),
        ("```sh\nsleep 600 &\nfalse\n```", AssertionError),
        ('```toml\nbacked = "trio"\n[servers.a]\ncertificate = "a.crt"\n```', FormatError),
        ("```\nno language\n```", AssertionError),
        ("<!-- not run: a reason -->\n```python\nif\n```", SyntaxError),
        ("<!-- not run: a reason -->\n```sh\nsecinfer serve a \\\n  --name b\n```", AssertionError),
    ],
)
def test_a_broken_snippet_is_found(text, error, namespace):
    (page := Path("page.md")).write_text(text)
    (block,) = blocks_of(page)
    with pytest.raises(error):
        check_without_running(block) if block.excuse else follow(page, namespace)
