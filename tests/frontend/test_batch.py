"""A model is traced for one sample only when that is right for every batch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.frontend.checks import assert_same, traced
from tests.frontend.zoo import Model

# Each takes [batch, 4] to [rows, 4].
MIXERS = {
    "flip": lambda x: x.flip(0),
    "flat_roll": lambda x: x.roll(1),
    "max": lambda x: x - x.amax(0),
    "sum_of_all": lambda x: x + x.sum(),
    "first_sample": lambda x: x + x[0],
    "overwrites_one": lambda x: x.select_scatter(torch.ones(4), 0, 0),
    "slice": lambda x: x[:100],
    "shifting_pad": lambda x: F.pad(x, (0, 0, 1, -1)),
    "cat": lambda x: torch.cat([x[1:], x[:1]]),
    "repeat": lambda x: x.repeat(2, 1),
    "pairs": lambda x: (x[:, None] - 2 * x[None]).sum(1),
    "triangle": lambda x: x.tril(),
    "conv": lambda x: F.conv1d(x.T[None], torch.ones(4, 4, 3), padding=1)[0].T,
    "pool": lambda x: F.max_pool1d(x.T, 3, 1, 1).T,
    "scrambling_reshape": lambda x: x.T.reshape(-1, 4),
    "unlike_merges": lambda x: (x.flatten() + x.T.flatten()).view(-1, 4),
    "divides_by_size": lambda x: x / x.shape[0],
    "divides_by_len": lambda x: x / len(x),
    "fills_with_size": lambda x: x + torch.full((4,), x.shape[0]),
    "numbers_samples": lambda x: x + torch.arange(x.shape[0])[:, None],
    "counts_samples": lambda x: x + torch.ones(x.shape[0], 1).cumsum(0),
    "counts_from_ones": lambda x: x + torch.ones_like(x).sum(0),
    "softmax": lambda x: x.softmax(0),
    "picks_the_first": lambda x: x[torch.zeros(len(x), dtype=torch.int64)],
    "picks_in_reverse": lambda x: x[torch.arange(len(x)).flip(0)],
    "embeds_the_first": lambda x: F.embedding(torch.zeros(len(x), dtype=torch.int64), x),
    "small_batches_differ": lambda x: x if x.shape[0] < 5 else -x,
    "one_size_differs": lambda x: x if x.shape[0] != 5 else -x,
    "odd_sizes_differ": lambda x: -x if x.shape[0] % 2 else x,
}


@pytest.mark.parametrize("name", MIXERS)
def test_mixing_makes_the_whole_call_one_sample(name):
    model, x = Model(lambda m, x: MIXERS[name](m.dense(x)), dense=nn.Linear(4, 4)), torch.randn(5, 4)
    result = traced(model, x)
    assert not result.signature.batched
    assert not result.signature.matches((torch.randn(4, 4),), {})
    assert [rows.shape for rows in result.signature.flatten((x,), {})] == [(1, 20)]
    assert_same(result, model, x)


def test_the_batch_size_as_an_output():
    model, x = Model(lambda m, x: (x @ m.w, x.shape[0]), w=(4, 4)), torch.randn(5, 4)
    assert_same(traced(model, x), model, x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x * (1.001 if x.shape[0] == 1 else 1),
        lambda m, x: x.squeeze().sum(1),
        lambda m, x: [x] if len(x) == 1 else x,
    ],
    ids=["values", "squeeze", "structure"],
)
def test_a_model_that_treats_one_sample_differently(forward):
    model, many, one = Model(forward), torch.randn(4, 3, 3), torch.zeros(1, 3, 3)
    result = traced(model, many)
    assert result.signature.batched
    assert not result.signature.matches((one,), {})
    assert_same(result, model, many)
    assert_same(traced(model, one), model, many[:1])


@pytest.mark.parametrize("example", [0, 1, 4])
def test_any_example_serves_every_batch(example):
    model = Model(lambda m, x, y: m.dense(x) + y.T, dense=nn.Linear(4, 3))
    result = traced(model, torch.randn(example, 4), torch.randn(3, example))
    for batch in (0, 1, 6):
        assert_same(result, model, torch.randn(batch, 4), torch.randn(3, batch))


def test_a_shared_input_as_long_as_the_batch():
    model = Model(lambda m, x, offset: m.dense(x + offset), dense=nn.Linear(4, 3))
    assert_same(traced(model, torch.randn(4, 4), torch.randn(4)), model, torch.randn(7, 4), torch.randn(4))


def test_an_empty_batch_of_a_mixing_model():
    model, x = Model(lambda m, x: m.dense(x - x.mean(0)), dense=nn.Linear(4, 3)), torch.zeros(0, 4)
    assert_same(traced(model, x), model, x)


def test_the_examples_size_costs_nothing():
    x = torch.zeros(1, 4).expand(10**12, 4)
    assert traced(nn.Linear(4, 3), x).signature.batched
