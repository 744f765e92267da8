import io
import json
import pickle
import threading
import weakref
from collections import OrderedDict

import pytest
import torch
from torch import nn

import secinfer
from secinfer.reports.disclosure import disclose
from secinfer.reports.times import WAN, Machine
from tests.api.helpers import mlp, noise, relative_error
from tests.display.test_pages import Read


def test_errors_are_those_against_the_model_itself(secure, model, x):
    report = secure.report(x)
    assert report.error == pytest.approx(relative_error(secure.simulate(x), model(x)), rel=1e-3)
    assert report.layers["4"]["error"] == pytest.approx(report.error)
    assert [row["layer"] for row in report.layers] == ["(begin)", "argument 'input'", *"01234", "(end)"]
    assert len(report.steps) == len(secure.public_plan()[1].steps) + 2
    # Two bits of headroom, and then up to a whole bit.
    assert report.layers["argument 'input'"]["range_used"] == pytest.approx(0.25)
    assert all(0.12 < report.layers[relu]["range_used"] < 0.26 for relu in "13")


def test_costs_are_those_of_a_real_call(secure, x):
    report = secure.report(batch=7)
    secure(x[:7])
    summary, run = report.summary(), secure.last_run
    for phase, cost in ("offline", run.offline), ("online", run.online):
        assert summary[f"{phase}_bytes"] == sum(row[f"{phase}_bytes"] for row in report.layers) == cost.bytes
        assert (
            summary[f"{phase}_rounds"] == sum(row[f"{phase}_rounds"] for row in report.layers) == cost.rounds
        )
    assert report.seconds(WAN) > report.seconds(WAN, prepared=True) > run.online.rounds * 0.02
    assert json.loads(json.dumps([summary, *report.records()]))[0] == summary
    assert pickle.loads(pickle.dumps(report)).html() == report.html()


def test_samples_out_of_range_are_counted_and_placed(secure, model, x, labels):
    x = x.clone()
    x[3], x[150, 0] = 1000, torch.nan
    x[9] = 0.99 * 4 * x[10:150].abs().max().clamp(max=3.5) * model[0].weight[0].sign()
    with pytest.raises(secinfer.RangeError, match="activation"):
        secure.simulate(x[9:10])
    report = secure.report(zip(x.split(64), labels.split(64), strict=True))
    assert report.first_out_of_range == [3, 9, 150]
    assert report.out_of_range == {"argument 'input'": 2, "1": 1}
    assert report.layers["1"]["range_used"] > 1 > report.layers["3"]["range_used"]
    assert report.error < 0.02
    kept = [at for at in range(200) if at not in (3, 9, 150)]
    assert report.accuracy == int((secure.simulate(x[kept]).argmax(1) == labels[kept]).sum()) / 200
    assert "3 samples, starting with samples 3, 9, 150" in report.text(200)


def test_tokens_fill_no_range_and_may_come_by_position():
    class Bigrams(nn.Embedding):
        def forward(self, input_ids):
            return super().forward(input_ids)

    model, tokens = Bigrams.from_pretrained(torch.eye(7).roll(1, 1)).eval(), torch.arange(60).view(10, 6) % 7
    report = secinfer.compile(model, tokens).report((tokens, tokens))
    assert (report.predictions, report.accuracy) == (50, 1)
    assert "next token" in report.text(200)
    assert all((row["range_used"] or 0) < 0.5 for row in report.layers)


def test_computing_follows_the_machine_and_the_lanes(secure, model, x):
    def computing(module, cores, yardstick):
        return (
            Machine(cores, yardstick).estimate(module.report(batch=12).cost, WAN, online_only=False).computing
        )

    assert computing(secure, 2, 2) == pytest.approx(2 * computing(secure, 2, 1))
    assert computing(secure, 1, 1) / 2 < computing(secure, 2, 1) < computing(secure, 1, 1)
    assert computing(secinfer.compile(model, x, backend=secinfer.Trio(lanes=6)), 2, 1) > 3 * computing(
        secure, 2, 1
    )


def test_no_batch_is_kept(secure, x):
    alive = []

    def batches():
        for part in x.split(20):
            assert sum(batch() is not None for batch in alive) <= 1
            alive.append(weakref.ref(fresh := part.clone()))
            yield fresh

    assert secure.report(batches()).samples == 200


def test_a_loaded_module_gives_what_it_can(secure, x, labels, tmp_path):
    secure.save(tmp_path)
    whole, loaded = secure.report((x, labels)), secinfer.load(tmp_path).report((x, labels))
    assert (loaded.accuracy, loaded.float_accuracy, loaded.error) == (whole.accuracy, None, None)
    assert loaded.layers["3"] == whole.layers["3"] | {"error": None}
    assert "no float model" in loaded.text(200)
    (tmp_path / "owner.safetensors").unlink()
    public = secinfer.load(tmp_path)
    assert public.report().cost == whole.cost
    with pytest.raises(secinfer.SecinferError, match="needs the weights"):
        public.report(x)


def test_hostile_names_deferred_calibration_and_argmax(x, labels):
    name = r"<b>[red]$\frac{$&amp;"
    first, relu, *rest = mlp()
    model = nn.Sequential(OrderedDict([(name, first), ("relu", relu), ("rest", nn.Sequential(*rest))])).eval()
    threads = set(threading.enumerate())
    report = secinfer.compile(model, output="argmax").report((x, labels))
    assert set(threading.enumerate()) <= threads
    assert report.float_accuracy == 0.8
    assert 0 < report.error < 0.02
    assert "not their scores" in report.disclosure.learns["client"]
    assert "private inputs" in report.disclosure.learns["everyone"]
    assert name in Read(report._repr_html_()).texts
    for width in 80, 120:
        assert name in (text := report.text(width))
        assert max(map(len, text.splitlines())) <= width
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = report.plot()
    figure.savefig(io.BytesIO(), dpi=20)  # mathtext would refuse the name
    assert name in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("backend", "hosting", "party", "learns", "hides"),
    [
        (secinfer.Trio(), "cluster", "each server", "nothing more", True),
        (secinfer.Quad(weights="public"), "cluster", "each server", "the weights", False),
        (secinfer.Garbled(), "one machine", "evaluator", "the weights", False),
        (secinfer.Garbled(), "separate owners", "garbler", "trusts_garbler", False),
        (secinfer.Tabula(), "one machine", "this machine", "everything", True),
        (secinfer.Tabula(preprocessing="dealer"), "cluster", "dealer", "every mask", True),
    ],
)
def test_who_learns_what(secure, backend, hosting, party, learns, hides):
    found = disclose(backend, *secure.public_plan(), hosting, deferred=False)
    assert learns in found.learns[party]
    assert found.hides_weights == hides
    assert ("dealer" in found.provided) == (party == "dealer")
    assert ("this machine" in found.learns) == (hosting == "one machine")


def test_compare_traces_once_and_equals_each_report(secure, model, x, labels, monkeypatch):
    traces, trace = [], secinfer.specializer.trace
    monkeypatch.setattr(secinfer.specializer, "trace", lambda *a, **k: traces.append(a) or trace(*a, **k))
    comparison = secinfer.compare(model, zip(x.split(50), labels.split(50), strict=True))
    assert len(traces) == 1
    assert [row["backend"] for row in comparison.records()] == ["trio", "quad", "garbled", "tabula"]
    alone = secure.report((x, labels))
    assert comparison["trio"].summary() == alone.summary() | {"error": pytest.approx(alone.error, rel=1e-4)}
    assert comparison["quad"].cost.online.bytes > comparison["trio"].cost.online.bytes
    assert all(row["samples"] == 200 and row["error"] < 0.02 for row in comparison.records())
    assert max(map(len, comparison.text(80).splitlines())) <= 80


def test_a_backend_that_cannot_run_the_model_says_why():
    class Narrow(secinfer.Trio):
        widest = 12

    backends = {"narrow": Narrow(), "public": secinfer.Trio(weights="public")}
    comparison = secinfer.compare(nn.Linear(3, 2).eval(), noise(300, 3), backends=backends)
    failed, ran = comparison.records()
    assert (failed.keys(), failed["error"], ran["problem"], ran["samples"]) == (ran.keys(), None, None, 300)
    assert "the backend has only 12" in failed["problem"]
    assert "the backend has only 12" in comparison.text(300)
    with pytest.raises(secinfer.SecinferError, match="only 12"):
        comparison["narrow"]
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = comparison.plot()
    assert [x.get_text() for x in figure.axes[0].get_yticklabels()] == ["narrow (cannot run)", "public"]
    pyplot.close(figure)
