"""Whole models through `secinfer.compile`."""

import re

import pytest
import torch
from torch import nn

import secinfer
from benchmarks import models
from secinfer import Tabula
from secinfer.ops.threads import own_threads
from secinfer.plan.program import Rescale
from secinfer.runtime import Session
from tests.api.helpers import cnn, mlp, noise, relative_error
from tests.conformance.plans import Sketch
from tests.conformance.predicted import assert_predicted
from tests.tabula import oracle

LOOSE_TOLERANCE = 0.03  # on 16 samples, the default is under five deviations of the rounding away


def relus(secure):
    return [step for step in secure.latest_plan()[1].plan.steps if isinstance(step, Rescale) and step.rectify]


def index_bits(secure):
    return max(step.kept - step.blur for step in relus(secure))


@pytest.fixture(scope="module")
def compiled():
    model, images = cnn(), noise(32, 2, 10, 10)
    with secinfer.compile(model, images, backend="tabula") as secure:
        yield secure, model, images


def test_prepared_and_streamed_in_one_call(compiled):
    secure, model, images = compiled
    prepared = secure.prepare(5)
    assert prepared.stored_bytes == 5 * Tabula().prepared_bytes(secure.latest_plan()[1].plan)["client"]
    secure(images[:2])
    assert secure.last_run.offline.bytes == 0 < prepared.bytes
    assert relative_error(secure(images), model(images)) < 0.02
    assert secure.last_run.offline.bytes > 0


def test_the_caller_gets_its_threads_back(compiled):
    secure, _, images = compiled
    with own_threads(4):
        secure(images[:1])
        assert torch.get_num_threads() == 4


def test_simulate_repeats_for_each_seed(compiled):
    secure, model, images = compiled
    assert torch.equal(secure.simulate(images), secure.simulate(images, seed=0))
    assert not torch.equal(secure.simulate(images), secure.simulate(images, seed=1))
    assert relative_error(secure.simulate(images, seed=1), model(images)) < 0.02
    with pytest.raises(ValueError, match="seed"):
        secure.simulate(images, seed=-1)


def test_index_widths_follow_the_tolerance_and_carry_over_to_another_shape():
    model, x = mlp(), noise(64, 12)
    widths = []
    for tolerance in (0.05, 0.001):
        with secinfer.compile(model, x, backend="tabula", tolerance=tolerance) as secure:
            widths.append(index_bits(secure))
            assert any(step.blur for step in relus(secure))
            longer = x.view(16, 4, 12)
            assert relative_error(secure(longer), model(longer)) < tolerance
            assert (relus(secure)[0].size, index_bits(secure)) == (4 * 32, widths[-1])
    assert widths[0] < widths[1]


@pytest.mark.parametrize("table", ["sign", "value"])
def test_with_fixed_bits_the_caller_owns_the_error(table):
    model, x = mlp(), noise(64, 12)
    with secinfer.compile(model, x, backend=Tabula(bits=5, table=table)) as secure:
        assert index_bits(secure) == 5
        assert 0.02 < relative_error(secure(x), model(x)) < 1


class Curved(nn.Module):
    def forward(self, x):
        y = x.flip(1)  # or all this would be fused into one function
        return torch.sigmoid(x) * torch.tanh(2 * y) + nn.functional.gelu(x) + (x.relu() + y.relu()).sign()


@pytest.mark.parametrize("tolerance", [0.02, 0.002])
def test_functions_and_a_jump_just_after_a_relu(tolerance):
    x = noise(16, 20)
    x += x.sign() / 10
    with secinfer.compile(Curved(), x, backend="tabula", tolerance=tolerance) as secure:
        assert relus(secure)
        assert not any(step.blur for step in relus(secure))
        assert relative_error(secure(x), Curved()(x)) < tolerance


def test_zero_layers_and_argmax():
    model, x = mlp(), noise(16, 12)
    nn.init.zeros_(model[2].weight)
    with secinfer.compile(model, x, backend="tabula", output="argmax") as secure:
        assert torch.equal(secure(x), model(x).argmax(1))


def test_a_sample_out_of_range_is_named_and_the_others_are_kept():
    model, x = mlp(), noise(16, 12)
    with secinfer.compile(model, x, backend="tabula", input_range=(-200, 200)) as secure:
        with pytest.raises(secinfer.RangeError) as caught:
            secure(torch.cat([x, x[:1] * 50]))
        assert caught.value.samples == [16]
        assert relative_error(caught.value.output[:16], model(x)) < LOOSE_TOLERANCE


def test_with_a_dealer_in_processes_and_from_a_saved_folder(tmp_path):
    model, x = mlp(), noise(16, 12)
    secinfer.compile(model, x, backend=Tabula(preprocessing="dealer")).save(tmp_path / "model")
    with secinfer.load(tmp_path / "model", launch="processes") as secure:
        secure.prepare(3)
        assert relative_error(secure(x), model(x)) < LOOSE_TOLERANCE


def test_tables_too_large_name_a_width_that_fits():
    model, x = mlp(), noise(16, 12)

    def compiled(bits):
        secure = secinfer.compile(model, x, backend=Tabula(bits=bits, table="value"), tolerance=0.001)
        secure._session._memory = 1 << 30
        return secure

    with pytest.raises(
        secinfer.ResourceError, match=r"needs about [\d.]+ [GT]B.* bits=\d+ it would fit"
    ) as caught:
        compiled(16).prepare(2)
    bits = int(re.search(r"bits=(\d+)", str(caught.value))[1])
    with compiled(bits) as secure:
        assert secure.prepare(2).stored_bytes >= 2 * 48 * 8 << bits
    assert bits >= 10


def test_a_plan_too_wide_for_the_plain_modulus():
    with pytest.raises(secinfer.PrecisionError, match="only 58"):
        secinfer.compile(mlp(), noise(4, 12), backend="tabula", quant=secinfer.ScaleQuant(bits=27))


def test_a_plan_that_rounds_exactly_is_refused():
    sketch = Sketch()
    with pytest.raises(ValueError, match="rounds at random"):
        Session(Tabula()).run(sketch.plan(sketch.rescale(sketch.input(3, 9), 2)), {}, sketch.samples(1))


@pytest.mark.parametrize(
    "options",
    [{"bits": 1}, {"bits": 31}, {"bits": 8.0}, {"table": "both"}, {"packing": 1}, {"preprocessing": "none"}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Tabula(**options)


@pytest.mark.skipif(not models.DATA.exists(), reason="needs SECINFER_DATA")
def test_resnet32_layer_by_layer_and_within_its_budgets():
    images, backend = models.cifar10("train_2000")[0][:17], Tabula()
    _, program = secinfer.compile(models.trained_resnet(32), images[:16], backend=backend).latest_plan()
    session, inputs = Session(backend), program.encoding.encode([images[16:].permute(0, 2, 3, 1).flatten(1)])
    result, run, checked = oracle.assert_conforms(session, program.plan, program.weights, inputs)
    session.close()
    assert not result.out_of_range.any()
    assert len(checked.errors) >= 31
    for errors in checked.errors:  # each has a standard deviation of at most a half
        assert errors.mean().abs() < 3 / len(errors) ** 0.5
    assert_predicted(backend, program.plan, 1, run)
    assert run.online.bytes <= 3.5e6
    assert run.online.rounds <= 80
    assert run.offline.bytes <= 230e6
    assert max(backend.prepared_bytes(program.plan).values()) <= 1000 * 303_104
