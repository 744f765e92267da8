"""Imports point down this list only. What is not in it belongs to the top level."""

import ast
import re
from pathlib import Path

import pytest

import secinfer

LAYERS = [
    "top",
    "runtime",
    "quant",
    "frontend",
    "backends",
    "plan",
    "circuits",
    "crypto",
    "net",
    "ops",
    "display",
    "errors",
]
PACKAGE = Path(secinfer.__file__).parent


def depth(name):
    return LAYERS.index(name) if name in LAYERS else 0


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_down(layer):
    files = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    assert files
    for path in files:
        for package, below, *_ in (f"{name}.".split(".") for name in imported(path)):
            assert package != "secinfer" or depth(below) >= depth(layer), f"{path} imports {below}"


def test_the_architecture_page_lists_the_same_layers():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert ["top", *re.findall(r"^\| `secinfer/(\w+)", page, re.MULTILINE)] == LAYERS


def test_nothing_loads_a_pickle():
    for path in PACKAGE.rglob("*.py"):
        assert not {name.split(".")[0] for name in imported(path)} & {"pickle", "marshal", "shelve"}, path
        # A multiprocessing connection's recv() unpickles; its recv_bytes() does not.
        assert not re.search(r"(?<!\.)torch\.load\(|\.recv\(\)", path.read_text(encoding="utf-8")), path
