from html.parser import HTMLParser

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import secinfer
from secinfer.display.blocks import Column, Fact, Facts, Grid
from secinfer.display.page import Table
from secinfer.display.units import format_bytes
from secinfer.plan.layers import layers_of

HOSTILE = "<script>a</script>[red]b[/]:smile:$x$\"'&amp;"


def table(name, parties=1):
    figures = [Column(f"p{n}", "bytes", format_bytes, f"party{n}", bar=True) for n in range(parties)]
    rows = [{"layer": name, "where": name, **{f"p{n}": 1000 * (n + 1) for n in range(parties)}}]
    return Table(Grid(name, [Column("layer", name, hint="where"), *figures], rows, {"layer": "all"}, [name]))


class Read(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.titles = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.titles += [value for key, value in attrs if key == "title"]

    def handle_data(self, data):
        self.texts.append(data)


def test_user_text_stays_text():
    class WithFacts(Table):
        def blocks(self):
            return [self.grid, Facts(HOSTILE, [Fact(HOSTILE, HOSTILE)])]

    page = WithFacts(table(HOSTILE).grid)
    read = Read(page._repr_html_())
    assert "script" not in read.tags
    assert (read.texts.count(HOSTILE), read.titles) == (7, [HOSTILE])
    assert page.text(200).count(HOSTILE) == 7


def test_control_characters_are_spelled_out():
    assert "\x1b" not in table("a\x1b[2Jb").text()
    assert r"a\x1b[2Jb" in table("a\x1b[2Jb").text()


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_wide_table_is_split_and_loses_no_figure(width):
    text = table("encoder.layers.11.attention.output.norm", parties=14).text(width)
    assert max(map(len, text.splitlines())) <= width
    assert all(f" {n}.0 kB" in text for n in range(1, 15))


def test_rows_are_plain_records():
    shown = table("fc")
    assert shown.records() == list(shown) == [shown["fc"]] == [{"layer": "fc", "where": "fc", "p0": 1000}]
    with pytest.raises(KeyError, match="conv"):
        shown["conv"]


def test_layers_are_named_as_the_model_names_them():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act = nn.Linear(4, 4), nn.ReLU()
            self.weights = nn.Parameter(torch.randn(2, 4, 4))

        def forward(self, x):
            x = self.act(self.first(x))
            x = F.linear(x, self.weights[0]).relu()
            return self.act(F.linear(x, self.weights[1]))

    torch.manual_seed(0)
    _, plan = secinfer.compile(Net().eval(), torch.randn(16, 4)).public_plan()
    layers = layers_of(plan)
    assert [(layer.name, layer.operations) for layer in layers] == [
        ("argument 'x'", "input"),
        ("first", "linear"),
        ("act", "relu"),
        ("Net", "linear, relu"),
        ("Net #2", "linear"),
        ("act #2", "relu"),
    ]
    assert [at for layer in layers for at in layer.steps] == list(range(len(plan.steps)))
