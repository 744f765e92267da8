"""Transformers, fused functions and users' own lowerings, from `compile` to the protocol."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import secinfer
from secinfer.frontend import elementwise
from secinfer.frontend.table import operations_table
from secinfer.plan.program import Gather, Lookup
from tests.api.helpers import assert_right, noise, relative_error
from tests.frontend.checks import kinds, traced
from tests.frontend.zoo import Model

SIZES = {"vocab_size": 90, "n_layer": 1, "n_head": 2, "n_embd": 8, "initializer_range": 0.3}


def sentences(samples):
    """Padded on the left, so that the first positions can attend to nothing."""
    mask = torch.arange(5) >= torch.arange(samples)[:, None] % 3
    return {"input_ids": torch.randint(90, (samples, 5)), "attention_mask": mask.long()}


def test_a_hugging_face_model_runs_as_it_is():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)
    model, batch = transformers.GPT2LMHeadModel(config).eval(), sentences(3)
    with secinfer.compile(model, sentences(32)) as secure:
        result, expected = secure(**batch), model(**batch)
        assert secure.latest_plan()[0].signature.batched
        assert type(result) is type(expected)
        assert torch.equal(result.logits, secure.simulate(**batch).logits)
        assert relative_error(result.logits, expected.logits) < 0.03
        for token in (90, -1):
            batch["input_ids"][1, 2] = token
            with pytest.raises(secinfer.RangeError) as caught:
                secure(**batch)
            assert caught.value.samples == [1]


def test_an_encoder_layer_takes_masks_as_arguments():
    model = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval()
    masks = {"src_mask": nn.Transformer.generate_square_subsequent_mask(5)}
    masks["src_key_padding_mask"] = torch.zeros(16, 5).masked_fill(
        noise(16, 5) + torch.arange(5) > 3, -torch.inf
    )
    with secinfer.compile(model, {"src": noise(16, 5, 8), **masks}) as secure:
        assert_right(secure, model, src=noise(16, 5, 8), **masks)
        with pytest.raises(secinfer.RangeError):
            secure(src=noise(16, 5, 8), **{**masks, "src_mask": masks["src_mask"] - 1})


def test_integers_that_are_computed_stay_exact():
    def positions(m, ids):
        counted = (ids != 0).int().cumsum(1) * (ids != 0)  # as RoBERTa numbers its tokens
        return counted, m.renamed[counted] - ids, ids == 3

    model, ids = Model(positions, renamed=torch.arange(7) * 1001), torch.randint(5, (9, 6))
    with secinfer.compile(model, ids[:1]) as secure:
        assert all(map(torch.equal, secure(ids), model(ids)))


def everything(m, ids, x):
    y = m.norm(m.embedding(ids) + F.hardswish(x))
    y = F.scaled_dot_product_attention(y, y, F.gelu(y), ids[:, None] != 0)
    return torch.where(x > 0.5, y, x.abs()).log_softmax(2)


@pytest.mark.parametrize("backend", ["quad", "garbled", "tabula"])
def test_every_kind_of_node_runs_on_the_other_backends(backend):
    model = Model(everything, embedding=nn.Embedding(70, 4), norm=nn.LayerNorm(4))
    ids, x = torch.randint(70, (16, 2)), noise(16, 2, 4)
    with secinfer.compile(model, (ids, x), backend=backend) as secure:
        y = secure(ids[:2], x[:2])
        assert backend == "tabula" or torch.equal(y, secure.simulate(ids[:2], x[:2]))
        assert relative_error(y, model(ids[:2], x[:2])) < 0.06


def test_outlier_channels_do_not_break_a_norm_and_tiny_rows_are_refused():
    x = noise(32, 3, 64)
    x[:, 0, 5] += 3000
    secure = secinfer.compile(model := nn.LayerNorm(64), x)
    assert relative_error(secure.simulate(x)[:, 1:], model(x)[:, 1:]) < 0.02
    with pytest.raises(secinfer.RangeError):
        secure.simulate(x / 1000)


def test_an_argument_outside_a_functions_domain_is_refused():
    secure = secinfer.compile(Model(lambda m, x: x.log()), noise(64, 4).abs() + 0.1)
    with pytest.raises(secinfer.RangeError) as caught:
        secure.simulate(torch.tensor([[1.0, 2, 3, 0.5], [1, 2, -0.5, 1], [1, 0, 1, 1]]))
    assert caught.value.samples == [1, 2]


def test_a_chain_is_one_function_and_a_weight_ends_it():
    def chains(m, x):
        own = torch.where(x > 0, 0.5 * x * (1 + torch.tanh(x + 0.04 * x**3)), x.exp().clamp(min=0.1) - 1)
        return torch.sigmoid(own + m.shift)

    model = Model(chains, shift=())
    assert kinds(traced(model, noise(3, 4))) == ["Input", "Function", "Add", "Function"]


def test_no_table_or_index_depends_on_a_weights_sign():
    def forward(m, x):
        return torch.sigmoid(m.slope(x) * m.scale + m.plain).masked_fill(m.mask > 0, -torch.inf).softmax(1)

    plans = []
    for sign in (1, -1):
        model = Model(forward, slope=nn.PReLU(init=0.3 * sign), scale=torch.tensor(0.9 * sign))
        model.plain, model.mask = torch.tensor(0.1 * sign), torch.tensor([1.0, -1, -1, 1]) * sign
        x = torch.cat([noise(16, 4), -noise(16, 4)])
        plans.append(secinfer.compile(model, x, quant=secinfer.ScaleQuant(bits=3)).latest_plan()[1].plan)
    for kind, field in ((Lookup, "table"), (Gather, "index")):
        first, second = (
            [getattr(s, field).tolist() for s in plan.steps if isinstance(s, kind)] for plan in plans
        )
        assert first == second != []


@torch.library.custom_op("secinfer_tests::bump", mutates_args=())
def bump(x: torch.Tensor, width: float) -> torch.Tensor:
    return torch.exp(-((x / width) ** 2))


bump.register_fake(lambda x, width: torch.empty_like(x))


def test_a_user_can_add_a_lowering():
    @elementwise(torch.ops.secinfer_tests.bump)
    def lower_bump(builder, view, width):
        return builder.function(view, lambda x: torch.exp(-((x / width) ** 2)))

    model = Model(lambda m, x: bump(x, 2.0))
    with secinfer.compile(model, noise(16, 4)) as secure:
        assert_right(secure, model, noise(16, 4))


def test_the_docs_list_every_lowering():
    assert operations_table() in (Path(__file__).parents[2] / "docs" / "operations.md").read_text("utf-8")
