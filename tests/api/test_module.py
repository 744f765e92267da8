"""The compiled module as users call it."""

import copy
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import secinfer
from secinfer.plan import codec
from tests.api.helpers import X, assert_right, cnn, mlp, noise
from tests.frontend.zoo import Model


def test_any_batch_size_gives_the_same_bits_for_a_sample(secure):
    whole = secure(X)
    for batch in (0, 1, 2, 33):
        assert torch.equal(secure(X[:batch]), whole[:batch])
        assert torch.equal(secure.simulate(X[:batch]), whole[:batch])


def test_a_large_batch_runs_in_pieces(secure, monkeypatch):
    expected, rounds = secure(X), secure.last_run.online.rounds
    monkeypatch.setattr(secinfer.Trio, "piece", lambda self, plan: 16)
    assert torch.equal(secure(X), expected)
    assert secure.last_run.online.rounds == 4 * rounds


def test_layout_and_gradients_of_the_input_change_nothing(secure):
    expected, x = secure(X), X.T.contiguous().T.requires_grad_()
    assert torch.equal(secure(x), expected)
    assert torch.equal(x, X)
    with torch.inference_mode():
        assert torch.equal(secure(X.repeat(1, 2)[:, 12:]), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_other_floating_types(secure, dtype):
    model = mlp().to(dtype)
    with secinfer.compile(model, X.to(dtype)) as converted:
        assert_right(converted, model, X.to(dtype), tolerance=0.03)
    assert torch.equal(secure(X.to(dtype)).double(), secure(X.to(dtype).float()).to(dtype).double())


def test_costs(secure):
    secure(X)
    run = secure.last_run
    assert min(run.offline.bytes, run.online.bytes, run.online.rounds, run.online.seconds) > 0
    secure.simulate(X[:3])
    assert secure.last_run is run
    secure(X[:0])
    assert secure.last_run.online.bytes == 0


def test_processes_give_the_same_bits_and_traffic_as_threads(secure):
    with secinfer.compile(mlp(), X, launch="processes") as spawned:
        assert torch.equal(spawned(X), secure(X))
    for phase in ("offline", "online"):
        a, b = getattr(spawned.last_run, phase), getattr(secure.last_run, phase)
        assert (a.bytes, a.rounds) == (b.bytes, b.rounds)


def test_argmax_reveals_the_class_that_the_values_give(secure):
    with secinfer.compile(mlp(), X, output="argmax") as classifier:
        assert torch.equal(classifier(X), secure(X).argmax(1))
        assert torch.equal(classifier.simulate(X), classifier(X))
        assert classifier(X[:0]).dtype == torch.int64


def test_the_model_and_the_compiled_module_are_independent():
    model = cnn()
    before, x = copy.deepcopy(model), noise(8, 2, 8, 8)
    with secinfer.compile(model, x) as secure:
        torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
        assert all(parameter.grad is None for parameter in model.parameters())
        for parameter in model.parameters():
            parameter.data.zero_()
        assert_right(secure, before, x)
        assert_right(secure, before, noise(3, 2, 11, 14), tolerance=0.05)  # traced again
        assert not [*secure.parameters(), *secure.buffers()]


def test_the_public_plan_does_not_depend_on_the_weights_order():
    model, shuffled = mlp(), mlp()
    order = torch.randperm(32)
    shuffled[0].weight.data, shuffled[0].bias.data = model[0].weight[order], model[0].bias[order]
    shuffled[2].weight.data = model[2].weight[:, order]
    plans = [secinfer.compile(m, X).latest_plan()[1].plan for m in (model, shuffled)]
    assert codec.encode(plans[0]) == codec.encode(plans[1])


def test_keywords_and_nested_results():
    model = Model(
        lambda m, x, *, y, gain: {"sum": m.dense(x) * gain + y, "more": (y.relu(), None)}, dense=mlp()
    )
    arguments = {"x": X, "y": noise(64, 5), "gain": 3}
    with secinfer.compile(model, arguments) as secure:
        assert_right(secure, model, **arguments)


def test_an_exported_program():
    program = torch.export.export(mlp(), (X,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    with secinfer.compile(program, X) as secure:
        assert_right(secure, mlp(), X[:40])


@pytest.mark.parametrize(
    "form",
    [
        lambda: (X,),
        lambda: [X[:1], X[1:30], X[:0], X[30:]],
        lambda: (part for part in X.split(20)),
        lambda: DataLoader(TensorDataset(X, torch.zeros(64)), batch_size=10),
    ],
    ids=["tuple", "list", "generator", "labelled loader"],
)
def test_forms_of_calibration(secure, form):
    assert torch.equal(secinfer.compile(mlp(), form()).simulate(X), secure.simulate(X))


def test_only_a_few_shapes_stay_installed():
    with secinfer.compile(nn.ReLU(), noise(4, 3)) as secure:
        for length in range(1, 12):
            assert_right(secure, nn.ReLU(), noise(4, 3).repeat(1, length))
        assert len(secure._session._running.installed) == 8


def test_close():
    before = set(threading.enumerate())
    with secinfer.compile(mlp(), X) as secure:
        y = secure(X)
        assert len(set(threading.enumerate()) - before) == 3
    assert set(threading.enumerate()) <= before
    secure.close()
    assert torch.equal(secure.simulate(X), y)
    with pytest.raises(secinfer.SecinferError, match="closed"):
        secure(X)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copies_are_refused(secure, duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(secure)


@pytest.mark.parametrize("x", [noise(3, 11), torch.ones(3, 12, dtype=torch.int64), "text"], ids=type)
def test_what_the_model_would_refuse(secure, x):
    with pytest.raises((ValueError, TypeError)):
        secure(x)
    assert_right(secure, mlp(), X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", "duo"),
        ("quant", "scale"),
        ("tolerance", 0),
        ("tolerance", float("nan")),
        ("headroom", -1),
        ("input_range", (1, 1)),
        ("input_range", [(-9, 9)] * 2),
        ("output", "softmax"),
        ("launch", "cloud"),
        ("calibration", []),
        ("calibration", "data.npy"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        secinfer.compile(mlp(), **{"calibration": X, name: value})


def test_a_result_beyond_float16_is_an_error_and_not_infinity():
    model, x = nn.Linear(1, 1, bias=False).eval(), torch.tensor([[1.0], [900.0]], dtype=torch.float16)
    nn.init.constant_(model.weight, 100)
    with pytest.raises(secinfer.RangeError, match="float16") as caught:
        secinfer.compile(model, x, tolerance=1e-4).simulate(x)
    assert caught.value.samples == [1]
    assert caught.value.output[0].item() == pytest.approx(100, rel=0.1)


def test_a_model_s_own_seed_reaches_it_in_a_simulation():
    class Named(nn.Module):
        def forward(self, x, seed=1):
            return x * seed

    class Unnamed(nn.Module):
        def forward(self, x, **options):
            return x * options.get("seed", 1)

    for model in Named().eval(), Unnamed().eval():
        x = noise(8, 3)
        assert torch.allclose(secinfer.compile(model).simulate(x, seed=-3), -3 * x, atol=0.2)
