"""`secinfer.garbling`: the four steps, taken one at a time."""

import copy

import pytest
import torch

import secinfer
from secinfer import ProtocolAbort, RangeError, ResourceError, SecinferError, garbling
from secinfer.garbling import Evaluator, Garbler


@pytest.mark.parametrize("output", ["values", "argmax"])
def test_the_steps_give_the_simulated_result(model, images, output):
    secure = secinfer.compile(model, images, backend="garbled", output=output)
    garbler, evaluator = Garbler(secure), Evaluator(secure)
    for x in images[:3].split(1):
        tables, input_owner, result_owner = garbler.garble()
        assert tables.rows.nbytes == garbler.table_bytes
        y = result_owner.decode(evaluator.evaluate(tables, input_owner.encode(x)))
        assert torch.equal(y, secure.simulate(x))


def test_an_overflow_raises_range_error_with_zeros(model, images):
    secure = secinfer.compile(model, images, backend="garbled", input_range=(-100, 100))
    tables, input_owner, result_owner = Garbler(secure).garble()
    with pytest.raises(RangeError) as caught:
        result_owner.decode(Evaluator(secure).evaluate(tables, input_owner.encode(images[:1] * 25)))
    assert caught.value.samples == [0]
    assert not caught.value.output.any()


def test_a_refused_input_leaves_the_circuit_unused_and_an_accepted_one_does_not(secure, images):
    _, input_owner, _ = Garbler(secure).garble()
    for wrong in images[:2], images[:1, :, 1:], images[:0]:
        with pytest.raises(ValueError, match=r"one sample.*\(1, 1, 8, 8\)"):
            input_owner.encode(wrong)
    with pytest.raises(RangeError):
        input_owner.encode(images[:1] * torch.nan)
    twin = copy.copy(input_owner)
    input_owner.encode(images[:1])
    for owner in input_owner, twin:
        with pytest.raises(SecinferError, match="garble another"):
            owner.encode(images[:1])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(input_owner)


def test_material_of_the_wrong_size_or_type_aborts(secure, images):
    evaluator, (tables, input_owner, result_owner) = Evaluator(secure), Garbler(secure).garble()
    labels = input_owner.encode(images[:1])
    for wrong in {"rows": tables.rows[1:]}, {"key": tables.key.long()}, {"choice": tables.choice[1:]}:
        with pytest.raises(ProtocolAbort, match="must be a"):
            evaluator.evaluate(tables._replace(**wrong), labels)
    with pytest.raises(ProtocolAbort, match="choice of labels"):
        evaluator.evaluate(tables._replace(choice=tables.choice + 1), labels)
    with pytest.raises(ProtocolAbort, match="input's labels"):
        evaluator.evaluate(tables, labels[1:])
    answer = evaluator.evaluate(tables, labels)
    for wrong in answer[:-1], answer.double(), answer.to_sparse(), answer.to("meta"), None:
        with pytest.raises(ProtocolAbort, match="output's labels"):
            result_owner.decode(wrong)


def test_tables_cut_from_a_larger_buffer_work(secure, images):
    tables, input_owner, result_owner = Garbler(secure).garble()
    received = torch.cat([torch.zeros(3, dtype=torch.uint8), *tables])[3:]
    tables = received.split([len(part) for part in tables])
    y = result_owner.decode(Evaluator(secure).evaluate(tables, input_owner.encode(images[:1])))
    assert torch.equal(y, secure.simulate(images[:1]))


def test_tables_that_cannot_fit_are_refused(secure, monkeypatch):
    garbler = Garbler(secure)
    monkeypatch.setattr(garbling.steps, "total_memory", lambda: 1000)
    with pytest.raises(ResourceError, match="garbling one circuit"):
        garbler.garble()
    with pytest.raises(ResourceError, match="this circuit"):
        Garbler(secure)


def test_a_role_needs_a_compiled_module(model):
    with pytest.raises(TypeError, match=r"secinfer\.compile"):
        Garbler(model)
