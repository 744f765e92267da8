"""The rules for homomorphic encryption: nothing that the client sees or times tells of the weights."""

import random
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from secinfer.backends.tabula.linear import Layer, client_shares, protocol, server_shares
from secinfer.backends.tabula.linear.schedule import Schedule
from secinfer.crypto.homomorphic.evaluator import Evaluator
from secinfer.crypto.homomorphic.owner import KeyOwner
from secinfer.crypto.homomorphic.scheme import FRESH_NOISE
from secinfer.crypto.parameters import DEGREE, LARGEST_NOISE
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links
from secinfer.ops import polynomials
from secinfer.ops.geometry import Geometry
from tests.crypto.noise import noise_of
from tests.tabula.linear_parties import random_layer, run

PACKINGS = pytest.mark.parametrize("packing", ["coefficient", "gala"])
LAYER, WEIGHT, MASKS = random_layer(Geometry(31, 31, 3, 31, 31, 3, (1, 2), padding=(0, 1)), 8, 20)
HEAVIEST = WEIGHT.sign() * (((1 << LAYER.norm_bits) - 1) // WEIGHT[0].numel())


def layout_of(packing):
    return Schedule.of([LAYER], 1, packing, None).layouts[0]


class View:
    """The first results as the client would see them with no switch of modulus, which only loses detail."""

    def __init__(self, packing, weight, monkeypatch, *, flooded=True):
        self.layout = layout = layout_of(packing)
        scheme, steps, grid = layout.reply.scheme, sorted(layout.steps), layout.grid
        owner, switched, calls = KeyOwner(scheme), [], []
        evaluator = Evaluator(scheme, steps, owner.keys(steps), Counter())
        request = layout.request(owner, MASKS, 0, range(1))
        switch, conceal, integers = polynomials.switch_down, evaluator.conceal, evaluator.integers
        evaluator.conceal = lambda *given: calls.append(given) or conceal(*given)
        if not flooded:
            evaluator.integers = lambda *shape, bits: (
                integers(*shape, bits=bits) * (bits != layout.reply.flood_bits)
            )
        shares = torch.empty(1, grid.outputs, grid.used, dtype=torch.int64)
        with monkeypatch.context() as patch:
            patch.setattr(polynomials, "switch_down", lambda x, *rest: switched.append(x) or switch(x, *rest))
            reply = layout.respond(evaluator, weight, 0, request, shares)
        _, positions, _, modulus, _ = calls[0]
        self.c1 = switched[1] / torch.tensor(scheme.primes)[:, None]
        self.noise = noise_of(owner, *switched[:2], modulus, positions).flatten()
        self.plaintexts = (
            owner.decrypt(
                reply.view(len(layout.moduli), grid.outputs, -1)[0], positions, modulus, layout.reply
            )
            / modulus
        )
        self.shares = layout.receive(owner, reply.view(len(layout.moduli), grid.outputs, -1))


def distance_from_uniform(values):
    """Kolmogorov and Smirnov's, on [0, 1], times the root of the count. It passes 3.3 once in a billion."""
    ordered = values.flatten().double().sort().values
    return float((ordered - torch.linspace(0, 1, len(ordered))).abs().max()) * len(ordered) ** 0.5


@PACKINGS
def test_noise_looks_the_same_for_zero_and_for_large_weights(packing, monkeypatch):
    for weight in (0 * WEIGHT, HEAVIEST):
        view = View(packing, weight, monkeypatch)
        assert distance_from_uniform(view.noise / 2.0 ** (view.layout.reply.flood_bits + 1) + 0.5) < 3.3


@PACKINGS
def test_the_flood_is_forty_bits_and_the_count_above_the_noise_that_shows_the_weights(packing, monkeypatch):
    zero, large = (View(packing, weight, monkeypatch, flooded=False) for weight in (0 * WEIGHT, HEAVIEST))
    assert large.noise.std() > 100 * zero.noise.std()
    layout = large.layout
    assert large.noise.abs().max() * 2.0**40 * layout.returned < 2.0**layout.reply.flood_bits


def test_the_flood_covers_the_worst_case_of_all_layers():
    layers = [LAYER, random_layer(Geometry.dense(1, 3, 2))[0]]
    layouts = Schedule.of(layers, 5, "coefficient", None).layouts
    returned = sum(layout.returned for layout in layouts)
    assert returned >= 5 * sum(layer.geometry.out_size for layer in layers)
    for layout in layouts:
        worst = (layout.spread * FRESH_NOISE << layout.layer.norm_bits) + 2 * DEGREE * LARGEST_NOISE
        assert (worst * returned) << 40 <= 1 << layout.reply.flood_bits


@pytest.mark.parametrize(
    "geometry", [Geometry(16, 16, 64, 16, 16, 32, (3, 3), padding=(1, 1)), Geometry.dense(1, 8192, 512)]
)
def test_the_flood_covers_the_worst_case_of_gala(geometry):
    """Every product is of a polynomial as large as p allows, with a ciphertext as noisy as it can be."""
    (layout,) = Schedule.of([Layer(geometry, 26, 16)], 1, "gala", None).layouts
    scheme, (halves, turns, _) = layout.reply.scheme, layout.diagonals
    assert turns > 2
    rotation = (
        scheme.count * DEGREE * LARGEST_NOISE * max(scheme.primes) // scheme.key_primes[-1] + DEGREE // 2
    )
    inputs = layout.grid.terms * sum(FRESH_NOISE + rotation * bool(shift) for shift in layout.shifts)
    worst = halves * turns * (inputs * DEGREE * max(layout.moduli) + rotation)
    assert (worst * layout.returned) << 40 <= 1 << layout.reply.flood_bits


def test_results_are_randomised_afresh(monkeypatch):
    view = View("coefficient", 0 * WEIGHT, monkeypatch, flooded=False)
    assert distance_from_uniform(view.c1) < 3.3
    # Without either of its two terms, e u and e' s, the deviation would fall by three tenths.
    assert view.noise.std() == pytest.approx((2 * DEGREE * 2 / 3 * LARGEST_NOISE / 2) ** 0.5, rel=0.12)


@PACKINGS
def test_every_coefficient_and_slot_is_masked(packing, monkeypatch):
    view = View(packing, 0 * WEIGHT, monkeypatch)
    assert (
        distance_from_uniform(view.plaintexts + torch.rand(view.plaintexts.shape) / view.layout.moduli[0])
        < 3.3
    )
    assert distance_from_uniform((LAYER.reduce(view.shares) + torch.rand(view.shares.shape)) / 256) < 3.3


def test_galas_masks_are_forty_bits_and_the_count_above_the_results(monkeypatch):
    drawn, integers = [], Evaluator.integers
    monkeypatch.setattr(
        Evaluator, "integers", lambda *given, bits: drawn.append(integers(*given, bits=bits)) or drawn[-1]
    )
    layout = View("gala", WEIGHT, monkeypatch).layout
    masks = [int.from_bytes(words.numpy().tobytes(), "little", signed=True) for words in drawn[0][0].T]
    assert max(masks) - min(masks) > layout.returned << LAYER.bits + LAYER.norm_bits + 40


class Recorder(Links):
    """Keeps what a party receives."""

    def __init__(self, links, heard):
        super().__init__(links.name)
        self.links, self.heard = links, heard.setdefault(links.name, [])

    def exchange(self, sends, receives, *, offline=False):
        received = self.links.exchange(sends, receives, offline=offline)
        self.heard += received.values()
        return received


class Replay(Links):
    """Plays recorded messages to a party."""

    def __init__(self, messages):
        super().__init__("replay")
        self.messages = iter(messages)

    def exchange(self, sends, receives, *, offline=False):
        return {peer: next(self.messages) for peer in receives}


def heard_in(packing, weight=WEIGHT, masks=MASKS):
    heard = {}
    run([(LAYER, weight, masks)], packing, lambda links: Recorder(links, heard))
    return heard


@PACKINGS
def test_messages_have_fixed_lengths_and_look_uniform(packing):
    torch.manual_seed(0)
    zeros = heard_in(packing, 0 * WEIGHT, 0 * MASKS)
    torch.manual_seed(0)
    again, others = heard_in(packing, 0 * WEIGHT, 0 * MASKS), heard_in(packing)
    for party in ("client", "server"):
        for first, second, third in zip(zeros[party], again[party], others[party], strict=True):
            assert len(first) == len(third)
            assert (first == second).double().mean() < 0.006
            counts = first.bincount(minlength=256)
            assert (counts - len(first) / 256).abs().max() < 8 * (len(first) / 256) ** 0.5


@PACKINGS
def test_the_server_does_the_same_work_for_zero_weights(packing):
    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            trace.append((op, [x.shape for x in arguments if isinstance(x, torch.Tensor)]))
            return op(*arguments, **(options or {}))

    heard, traces = heard_in(packing)["server"], []
    for weight in (0 * WEIGHT, WEIGHT):
        trace, made = [], Counter()
        with Trace():
            server_shares(Replay(heard), "client", [LAYER], [weight], 1, packing, made=made)
        traces.append((trace, made))
    assert traces[0] == traces[1]
    assert made["products"] > 0


def damaged(message, source):
    message, at = message.clone(), source.randrange(len(message))
    match source.randrange(4):
        case 0:
            message[at] ^= 1 << source.randrange(8)
        case 1:
            message[at:] = 255
        case 2:
            message.zero_()
        case 3:
            message.random_(generator=torch.Generator().manual_seed(at))
    return message


@PACKINGS
def test_malformed_keys_and_ciphertexts_abort_and_never_crash(packing, monkeypatch):
    heard, source = heard_in(packing), random.Random(0)
    roles = {
        "client": lambda links: client_shares(links, "server", [LAYER], [MASKS], packing),
        "server": lambda links: server_shares(links, "client", [LAYER], [WEIGHT], 1, packing),
    }
    for party, at in (("client", 0), ("server", 0), ("server", 1)):
        for _ in range(4):
            messages = list(heard[party])
            messages[at] = damaged(messages[at], source)
            with pytest.raises(ProtocolAbort, match="malformed key or ciphertext"):
                roles[party](Replay(messages))

    # A peer that mends the checksum has only sent other ciphertexts.
    monkeypatch.setattr(protocol._Channel, "_checksum", lambda _, message: int(message[-1]))
    for party, role in roles.items():
        for _ in range(4):
            (shares,) = role(Replay([damaged(message, source) for message in heard[party]]))
            assert shares.shape == (1, LAYER.geometry.out_size)


def test_parties_that_chose_differently_abort():
    other = random_layer(LAYER.geometry, LAYER.bits - 1, 20)[0]
    with pytest.raises(ProtocolAbort, match="other layers"):
        server_shares(Replay(heard_in("auto")["server"]), "client", [other], [WEIGHT], 1, "auto")
