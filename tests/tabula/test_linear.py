"""Shares of W r under every packing, with their predicted cost."""

import itertools
import random
from dataclasses import replace

import pytest
import torch

from secinfer.backends.ledger import Ledger
from secinfer.backends.tabula.linear import WIDEST, Layer, Schedule, rehearse, schedule
from secinfer.backends.tabula.linear.coefficient import Coefficients
from secinfer.backends.tabula.linear.kernel_grouping import KernelGrouping
from secinfer.backends.tabula.linear.patches import Patches
from secinfer.backends.tabula.linear.row_encoding import RowEncoding
from secinfer.errors import PrecisionError
from secinfer.net.links import PeerLost
from secinfer.net.shaping import Network
from secinfer.ops import polynomials
from secinfer.ops.geometry import Geometry
from secinfer.ops.ring import Convolution
from tests.tabula.linear_parties import assert_shared, random_layer, run

SHAPES = {
    "padded": Geometry(6, 5, 3, 6, 5, 4, (3, 3), padding=(1, 1)),
    "strided": Geometry(9, 8, 2, 5, 3, 3, (3, 2), (2, 3), (1, 0)),
    "dilated": Geometry(9, 9, 2, 7, 5, 2, (2, 3), (1, 1), (0, 1), (2, 3)),
    "groups": Geometry(4, 4, 6, 3, 3, 9, (2, 2), groups=3),
    "depthwise": Geometry(5, 5, 7, 5, 5, 7, (1, 3), padding=(0, 1), groups=7),
    "vector": Geometry.dense(1, 50, 11),
    "rows": Geometry.dense(37, 5, 3),
    "one": Geometry.dense(1, 1, 1),
}
LARGE = {
    "image": Geometry(100, 100, 1, 100, 100, 2, (1, 2), padding=(0, 1)),
    "inputs": Geometry.dense(1, 9000, 2),
    "outputs": Geometry.dense(1, 2, 9000),
    "kernel": Geometry(1, 9001, 1, 1, 2, 1, (1, 9000)),
    "dilation": Geometry(1, 9003, 1, 1, 3, 1, (1, 2), dilation=(1, 9000)),
}


def rehearsed(planned):
    ledger = Ledger(("client", "server"))
    rehearse(ledger, *ledger.parties, planned, range(len(planned.layouts)))
    return ledger


def sent(planned):
    return rehearsed(planned).total(offline=True).bytes


def check(cases, packing):
    result = run(cases, packing)
    assert_shared(cases, result)
    ledger = rehearsed(Schedule.of([layer for layer, _, _ in cases], len(cases[0][2]), packing))
    links = ledger.links[True]
    assert [meter.bytes_sent for meter in result.meters] == [
        [0, links["client", "server"]],
        [0, links["server", "client"]],
    ]
    assert max(meter.depth[True] for meter in result.meters) == ledger.total(offline=True).rounds
    return result


@pytest.fixture
def force(monkeypatch):
    """Give every layer the one layout that a function makes of it."""

    def use(make):
        monkeypatch.setattr(
            schedule, "_cheapest", lambda layer, samples, margin, *_: make(layer, samples, margin)
        )

    return use


@pytest.mark.parametrize("packing", ["coefficient", "gala"])
def test_every_shape(packing):
    check([random_layer(geometry, samples=2) for geometry in SHAPES.values()], packing)


@pytest.mark.parametrize("packing", ["coefficient", "gala"])
def test_layers_larger_than_a_ciphertext(packing):
    check([random_layer(geometry, bits=8, weight_bits=3) for geometry in LARGE.values()], packing)


@pytest.mark.parametrize("packing", ["coefficient", "gala"])
def test_the_narrowest_and_the_widest_shares(packing):
    widths = [(1, 2), (32, 12), (43, 20), (WIDEST, 2), (WIDEST, 54)]
    check([random_layer(Geometry.dense(1, 16, 2), *width) for width in widths], packing)


@pytest.mark.parametrize("packing", ["coefficient", "gala"])
def test_zero_weights_and_masks_at_the_ends(packing):
    layer, weight, masks = random_layer(SHAPES["strided"])
    heaviest = torch.full_like(weight, -((1 << layer.norm_bits) - 1) // weight[0].numel() + 1)
    cases = [(0 * weight, masks), (weight, 0 * masks), (heaviest, 0 * masks - 1)]
    check([(layer, *case) for case in cases], packing)


def test_rows_and_blocks_take_several_messages():
    cases = [
        random_layer(Geometry(64, 64, 4, 64, 64, 4, groups=2), samples=70),
        random_layer(SHAPES["one"], samples=70),
    ]
    result = check(cases, "auto")
    assert result.meters[0].depth[True] > 2


def random_geometry(draw):
    def axis():
        size, kernel, stride, dilation = draw(1, 9), draw(1, 3), draw(1, 3), draw(1, 3)
        return size, draw(1, 7), kernel, stride, draw(-1, 4), dilation

    (height, width), (out_height, out_width), *rest = zip(axis(), axis(), strict=True)
    groups = draw(1, 3)
    return Geometry(
        height, width, groups * draw(1, 3), out_height, out_width, groups * draw(1, 3), *rest, groups
    )


@pytest.mark.parametrize("cropped", [False, True])
def test_patches_are_the_convolution(cropped):
    draw = random.Random(0).randint
    for _ in range(40):
        layer, weight, x = random_layer(random_geometry(draw), samples=2)
        for p in Patches.options(layer.geometry, 2, draw(1, 100), cropped=cropped):
            blocks = []
            for block in range(p.blocks):
                read = p.read(x, block, range(p.count), p.channels)
                kernels = p.kernels(weight, block, range(p.out_channels), p.channels)
                terms = zip(p.shifts, p.inside(), kernels.unbind(1), strict=True)
                sums = sum(read.roll(-shift, 1) @ w.T * inside[:, None] for shift, inside, w in terms)
                blocks.append(sums[:, p.output_places(1)])
            assert torch.equal(p.join(torch.stack(blocks)), Convolution(layer.geometry, weight, None)(x)), p


@pytest.mark.parametrize(("kind", "layers"), [(Coefficients, 16), (KernelGrouping, 3), (RowEncoding, 3)])
def test_layouts_that_cost_would_not_pick(force, kind, layers):
    def any_cheap_one(layer, samples, margin):
        options = sorted(kind.options(layer, samples, margin), key=lambda layout: layout.seconds())
        return random.Random(repr(layer)).choice(
            [o for o in options if o.seconds() < 2 * options[0].seconds()]
        )

    force(any_cheap_one)
    draw = random.Random(1).randint
    geometries = [random_geometry(draw) for _ in range(layers)]
    if kind is RowEncoding:
        geometries = [Geometry.dense(1, 3 * draw(20, 90), 3 * draw(20, 90), 3) for _ in geometries]
    check([random_layer(geometry, 6, 2, samples=2) for geometry in geometries], "auto")


@pytest.mark.parametrize(("kernel", "ci", "co"), [(3, 16, 8), (1, 24, 16)])
def test_kernel_grouping_makes_the_operations_of_table_three(kernel, ci, co):
    geometry, cn = Geometry(32, 32, ci, 32, 32, co, (kernel, kernel), padding=(kernel // 2,) * 2), 8
    case = random_layer(geometry, 4, 2)
    made = check([case], "gala").made
    primes = len(Schedule.of(case[:1], 1, "gala", None).layouts[0].moduli)
    assert made["output rotations"] == primes * co * (cn - 1) // cn
    assert made["input rotations"] == primes * ci * (kernel**2 - 1) // cn
    assert made["products"] == primes * ci * co * kernel**2 // cn
    assert made["additions"] == primes * co * (ci * kernel**2 - 1) // cn


def test_row_encoding_never_turns_its_input():
    case = random_layer(Geometry.dense(1, 2048, 16), 4, 2)
    primes = len(Schedule.of(case[:1], 1, "gala", None).layouts[0].moduli)
    expected = {"products": 4, "output rotations": 3, "additions": 3}  # 2048 * 16 / 8192 products
    assert check([case], "gala").made == {name: primes * count for name, count in expected.items()}


def test_auto_costs_no_more_than_either_packing():
    for geometry, network in itertools.product(SHAPES.values(), [Network(), Network(mbit=10)]):
        costs = {
            packing: Schedule.of([Layer(geometry, 24, 12)], 3, packing, network)
            for packing in ("auto", "gala", "coefficient")
        }
        seconds = {k: c.seconds() + network.seconds(sent(c)) for k, c in costs.items()}
        assert seconds["auto"] == min(seconds["gala"], seconds["coefficient"])


def test_a_slow_network_gets_fewer_bytes():
    layers = [Layer(Geometry(8, 8, 64, 8, 8, 64, (3, 3), padding=(1, 1)), 28, 16)]
    fast, slow = (Schedule.of(layers, 5, "auto", network) for network in (Network(), Network(mbit=1)))
    assert sent(slow) <= sent(fast)
    assert slow.seconds() >= fast.seconds()


@pytest.mark.parametrize("packing", ["auto", "gala"])
def test_memory_is_bounded_for_large_layers(packing):
    layers = [Geometry(224, 224, 64, 224, 224, 64, (3, 3), padding=(1, 1)), Geometry.dense(1, 25088, 4096)]
    assert Schedule.of([Layer(geometry, 30, 20) for geometry in layers], 1, packing).memory() < 2e9


@pytest.mark.parametrize(
    ("packing", "bits", "norm_bits"),
    [("auto", WIDEST + 1, 4), ("gala", WIDEST + 1, 4), ("coefficient", WIDEST, 100)],
)
def test_a_layer_too_wide_is_refused(packing, bits, norm_bits):
    with pytest.raises(PrecisionError, match=r"At fc \(net.py:3\).*too wide"):
        Schedule.of([Layer(SHAPES["vector"], bits, norm_bits, "fc (net.py:3)")], 1, packing)


def test_closed_links_end_a_long_job(monkeypatch):
    ends, calls, multiply = {}, [], polynomials.multiply_accumulate

    def multiply_and_close(*arguments):
        calls.append(ends["server"].close())
        return multiply(*arguments)

    monkeypatch.setattr(polynomials, "multiply_accumulate", multiply_and_close)
    with pytest.raises(PeerLost):
        run([random_layer(SHAPES["groups"])], "gala", lambda links: ends.setdefault(links.name, links))
    assert len(calls) == 1


def test_bad_arguments_are_refused():
    layer, weight, masks = random_layer(SHAPES["vector"])
    with pytest.raises(PrecisionError, match="wider than"):
        run([(replace(layer, norm_bits=layer.norm_bits - 1), weight, masks)], "auto")
    with pytest.raises(ValueError, match="masks must be integers of shape"):
        run([(layer, weight, masks[:, 1:])], "auto")
    with pytest.raises(ValueError, match="weights must be integers of shape"):
        run([(layer, weight.float(), masks)], "auto")
    with pytest.raises(ValueError, match="packing must be one of"):
        Schedule.of([layer], 1, "slots")
