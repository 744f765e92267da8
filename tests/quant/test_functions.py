"""A function's integer form stays within its stated error on every argument, or sets the range bit."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import secinfer
from secinfer.plan.codec import decode, encode
from secinfer.plan.program import Input, Lookup, Plan, Rescale
from secinfer.plan.simulator import Simulator
from secinfer.quant.emitter import Emitter, Fixed
from secinfer.quant.functions import Curve, apply
from secinfer.quant.proof import Interval
from tests.api.helpers import noise, relative_error
from tests.frontend.zoo import Model

FORMULAS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "reciprocal": torch.reciprocal,
    "jumps": lambda x: F.hardshrink(x, 0.7),
    "narrow_bump": lambda x: torch.exp(-((x - 5.3) ** 2) * 900),
    "sine": torch.sin,
}


def emitted(formula, bits, at_random=False):
    """A plan for the formula on [-16, 16), with results in [-16, 16) at 2^-7."""
    plan = Emitter(64, at_random, 7)
    x = plan.emit(Input, [], 1, Fixed(0, 2.0 ** (5 - bits), Interval.of_width(bits, True), True, False))
    y = apply(plan, x, Curve(formula, x.unit, 2.0**-7, 12))
    return plan, x, y


@pytest.mark.parametrize(("bits", "at_random"), [(6, False), (13, False), (13, True), (26, False)])
@pytest.mark.parametrize("name", FORMULAS)
def test_every_argument(name, bits, at_random):
    plan, x, y = emitted(FORMULAS[name], bits, at_random)
    arguments = torch.arange(x.bounds.low, x.bounds.high + 1, 1 + (x.bounds.high >> 14) * 3)[:, None]
    result = Simulator(Plan(tuple(plan.steps), tuple(range(len(plan.steps)))), plan.weights)([arguments])
    exact = FORMULAS[name](arguments.double() * x.unit)[:, 0] / y.unit
    assert not result.out_of_range[exact.abs() < 2045].any()
    assert ((result.outputs[y.at][:, 0] - exact).abs() <= 1 + at_random / 2)[~result.out_of_range].all()
    for step, values in zip(plan.steps, result.outputs, strict=True):
        assert step.low <= values.min() <= values.max() < step.low + 2**step.bits


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "gelu"])
def test_activations_take_one_short_table(name):
    steps = emitted(FORMULAS[name], 13)[0].steps
    (lookup,) = (step for step in steps if isinstance(step, Lookup))
    assert lookup.table.shape[1] <= 128
    assert sum(isinstance(step, Rescale) for step in steps) <= 3


def test_a_function_that_no_table_can_follow_is_refused():
    with pytest.raises(secinfer.PrecisionError, match="too often"):
        emitted(lambda x: torch.sin(x * 1000), 24)


def gated(m, x):
    y = F.gelu(m.a(x))
    y = y * torch.sigmoid(m.gate(y))
    return m.b(torch.tanh(y) + y * y) + x[:, :4].sign()


@pytest.mark.parametrize("quant", [secinfer.ScaleQuant(), secinfer.SimpleQuant()], ids=str)
def test_a_model_meets_its_tolerance(quant):
    torch.manual_seed(0)
    model, x = Model(gated, a=nn.Linear(12, 16), gate=nn.Linear(16, 1), b=nn.Linear(16, 4)), noise(64, 12)
    if isinstance(quant, secinfer.SimpleQuant):
        model.function = lambda m, x: m.b(torch.tanh(m.a(x))) * x[:, :1]
    for tolerance in (0.02, 0.003):
        secure = secinfer.compile(model, x, quant=quant, tolerance=tolerance)
        assert relative_error(secure.simulate(x), model(x)) < tolerance
        decode(encode(secure.latest_plan()[1].plan))
