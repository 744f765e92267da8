"""What the manual and the notebooks point to exists."""

import json
import re

import pytest

from tests.docs.pages import MARKDOWN, PAGES, ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FOLDERS = "benchmarks", "csrc", "cuda", "docs", "examples", "notebooks", "scripts", "secinfer", "tests"
SOURCES = [f"/{path.relative_to(ROOT)}" for folder in FOLDERS for path in ROOT.glob(f"{folder}/**/*")]
SOURCE_NAME = re.compile(rf"[a-z\d_/]+\.(py|h|cpp|cu|sh)|({'|'.join(FOLDERS)})/[a-z\d_/]+")


def tokens_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return MARKDOWN.parse(text)


def spans_of(path):
    return [span for token in tokens_of(path) for span in token.children or ()]


def links_of(path):
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans_of(path))
    return [target for target in targets if target and "://" not in target]


def anchors_of(page):
    """As git hosts make them."""
    tokens = tokens_of(page)
    titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", PAGES + NOTEBOOKS, ids=lambda path: path.name)
def test_links_and_paths_lead_somewhere(path):
    for link in links_of(path):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
    for span in spans_of(path):
        if span.type == "code_inline" and SOURCE_NAME.fullmatch(name := span.content.rstrip("/")):
            assert (ROOT / name).exists() or any(x.endswith(f"/{name}") for x in SOURCES), name


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= listed
