"""ABLE's conversions, and the residue side of each plan step."""

import itertools

import pytest
import torch

from secinfer.backends.garbled.residues import steps
from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.backends.garbled.residues.plain import run_plain
from secinfer.backends.garbled.residues.steps import Gives, Held
from secinfer.ops.ring import gather_terms
from tests.residues.layer import assert_gives, bits_of, run_garbled

OTHER = Base([2, 5, 19])
RESULTS = [Gives(OTHER), Gives(OTHER, wires=True)]


def values(bits, signed):
    """All of them, or the ends, the middle and some at random."""
    if bits <= 10:
        return torch.arange(1 << bits) - (signed << bits - 1)
    top = 1 << bits - 1
    near = [(end + step) % (2 * top) for end in (0, top) for step in range(-4, 5)]
    chance = torch.randint(1 << 32, (2, 40), generator=torch.Generator().manual_seed(bits)).T.tolist()
    return torch.tensor([x - signed * top for x in near + [(a << 32 | b) % (2 * top) for a, b in chance]])


def held_as(bits, signed, low=0):
    return Held(bits, signed, base_for(bits, low), low)


def run(runner, program, held, x):
    return runner(program, held.base, [x], bits_of(x, held.low))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 3, 4, 7, 8, 10, 16, 27, 32, 38, 63])
def test_conversions_on_real_labels(bits, signed):
    x, residues, wires = values(bits, signed), held_as(bits, signed), held_as(bits, signed, bits)
    assert_gives(run(run_garbled, steps.convert(residues, Gives(wires=True)), residues, x), x, bits)
    assert_gives(run(run_garbled, steps.convert(wires, Gives(residues.base)), wires, x), x)


@pytest.mark.parametrize(
    ("bits", "decomposing", "composing"),
    [(4, 275, 8), (8, 937, 24), (16, 2582, 80), (32, 9322, 288), (64, 32377, 960)],
)
def test_conversions_take_no_more_ciphertexts_than_ables_table_1(bits, decomposing, composing):
    base = base_for(bits)
    assert steps.convert(Held(bits, False, base), Gives(wires=True)).cost.ciphertexts <= decomposing
    assert steps.convert(Held(bits, False, low=bits), Gives(base)).cost.ciphertexts <= composing


@pytest.mark.parametrize("gives", RESULTS)
@pytest.mark.parametrize("signed", [False, True])
def test_a_change_of_base(signed, gives):
    x = values(9, signed)
    for held in [*(held_as(9, signed, low) for low in (0, 1, 4, 8, 11)), Held(9, signed, base_for(20))]:
        assert_gives(run(run_garbled, steps.convert(held, gives), held, x), x, 9 * gives.wires)


@pytest.mark.parametrize("gives", RESULTS)
@pytest.mark.parametrize("rectify", [False, True])
@pytest.mark.parametrize("width", [2, 5, 9, 26])
def test_rescale_with_its_range_check(width, rectify, gives):
    runner = run_plain if width < 9 else run_garbled
    for shift, kept in itertools.product((0, 1, 3, 6), (2, 4) if width < 26 else (20,)):
        half, limit = 1 << shift >> 1, 1 << kept - 1
        edges = torch.tensor([(end << shift) + step for end in (-limit, 0, limit) for step in (-1, 0)])
        x = torch.cat([values(width, True), edges.clamp(-(1 << width - 1), (1 << width - 1) - 1)]) - half
        y = x + half >> shift
        fits = (-limit <= y) & (y < limit)
        for low in {0, shift, shift + 2, max(shift - 1, 0)}:
            held = held_as(width, True, low)
            wires, residues = run(runner, steps.rescale(held, width, shift, kept, rectify, gives), held, x)
            checked = shift + kept < width
            assert len(wires) == (kept - rectify) * gives.wires + checked
            assert torch.equal(wires.pop().bool() if checked else torch.ones_like(fits), fits)
            result = [wire[fits] for wire in wires], {p: residue[fits] for p, residue in residues.items()}
            assert_gives(result, (y.relu() if rectify else y)[fits], len(wires))


@pytest.mark.parametrize("bits", [1, 2, 5, 8, 10, 16, 32, 63])
def test_not_negative(bits):
    x = values(bits, True)
    for low in (0, 1, 3):
        held = held_as(bits, True, low)
        program = steps.not_negative(held, Gives(OTHER, wires=True))
        assert_gives(run(run_garbled, program, held, x), (x >= 0).long(), 1)


@pytest.mark.parametrize("gives", RESULTS)
@pytest.mark.parametrize("signed", [False, True])
def test_largest(signed, gives):
    x, held = values(4, signed), Held(4, signed, base_for(5))
    index = torch.cartesian_prod(*[torch.arange(-1, 16, dtype=torch.int32)] * 2).T
    index = torch.cat([index, index[:1].flip(1) // 2])
    for runner in (run_plain, run_garbled):
        result = runner(steps.largest(held, 3, gives), held.base, [x], index=index)
        assert_gives(result, gather_terms(x[None], index)[0].amax(0), 4 * gives.wires)


def test_product_power_and_select():
    base, x = base_for(32), values(8, True)
    y, choice = x.flip(0) // 3, x >> 1 & 1
    for runner in (run_plain, run_garbled):
        assert_gives(runner(steps.product(base), base, [x, y]), x * y)
        assert_gives(runner(steps.select(base), base, [x, y], [choice]), torch.where(choice > 0, x, y))
        for exponent in (0, 1, 2, 7):
            assert_gives(runner(steps.power(base, exponent), base, [x]), x**exponent)


@pytest.mark.parametrize(
    "trace",
    [
        lambda held: steps.convert(held, Gives(wires=True)),
        lambda held: steps.rescale(held, held.bits, 2, 4, True, Gives(OTHER)),
        lambda held: steps.not_negative(held, Gives(OTHER)),
        lambda held: steps.largest(held._replace(bits=7), 2, Gives(OTHER)),
    ],
)
def test_a_step_refuses_a_base_that_is_too_small(trace):
    with pytest.raises(ValueError, match="too small"):
        trace(Held(8, True, Base([2, 3, 5, 7])))
