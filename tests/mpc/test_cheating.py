"""Quad against one server that deviates, a client that deviates, and a dealing that does not fit."""

import itertools
import threading
from functools import reduce
from operator import xor

import pytest
import torch

from secinfer import Quad
from secinfer.backends.base import CLIENT
from secinfer.backends.mpc.formats import P1, P2, P3
from secinfer.backends.mpc.linear import LinearSteps
from secinfer.backends.mpc.quad import protocol as quad
from secinfer.backends.mpc.script import part
from secinfer.errors import LinkError, ProtocolAbort
from secinfer.ops.stage import Opcode
from secinfer.plan.simulator import Simulator
from tests.conformance.plans import Sketch
from tests.mpc.views import Cluster

SAMPLES = 32  # so that no bit of a message is padding
STOPPED = (ProtocolAbort, LinkError)


@pytest.fixture(scope="module")
def model():
    """Every kind of step, on values of a few bits."""
    sketch = Sketch()
    x = sketch.input(2, 2)
    hidden = sketch.rescale(sketch.add((sketch.dense(x, 2, 2), x), (1, 2), bias_size=1), 1, 4, rectify=True)
    scores = sketch.gather((sketch.max(hidden, 2, 2),), 1, 2)
    gated = sketch.product(sketch.not_negative(x), sketch.lookup(x, 1, 2))
    plan = sketch.plan(sketch.argmax(scores, 2, 1), gated, sketch.matrix_product(x, x, 1, 2))
    sketch.weights = {name: weight.clamp(-2, 2) for name, weight in sketch.weights.items()}
    return plan, sketch.weights, sketch.samples(SAMPLES)


@pytest.fixture
def cluster(model):
    return Cluster(Quad(), *model[:2])


def flipped(message, position):
    """With the lowest bit changed at position 0, or the highest at -1."""
    copy = message.flatten().view(torch.uint8).clone()
    copy[position] ^= 128 if position else 1
    return copy


def xor_of(tensors):
    return reduce(xor, torch.cat(tensors).split(1))


def at_message(number, change):
    """A cheat that sends `change(message)` in place of one message."""
    numbers = itertools.count()
    return lambda peer, message: change(message) if next(numbers) == number else [message]


def receivers(run, name):
    """To whom each of the party's messages goes in an honest run."""
    peers = []
    outcomes = run({name: lambda peer, message: peers.append(peer) or [message]})
    assert not any(isinstance(outcome, STOPPED) for outcome in outcomes.values())
    return peers


@pytest.mark.parametrize("position", [0, -1], ids=["lowest bit", "highest bit"])
@pytest.mark.parametrize("cheater", Quad.servers)
def test_altering_any_message_aborts_before_any_output_leaves(model, cluster, cheater, position):
    peers = receivers(lambda cheats: cluster.attempt(model[2], cheats=cheats), cheater)
    assert peers[-1] == CLIENT
    for number in range(len(peers)):
        cluster.views.clear()
        cheat = at_message(number, lambda message: [flipped(message, position)])
        outcomes = cluster.attempt(model[2], cheats={cheater: cheat})
        assert isinstance(outcomes[CLIENT], STOPPED), number
        assert any(isinstance(outcome, ProtocolAbort) for outcome in outcomes.values()), number
        # Each last word of the verification has one receiver, and the others' checks have all passed by then.
        if number < len(peers) - 4:
            assert all(isinstance(outcomes[name], STOPPED) for name in Quad.servers if name != cheater), (
                number
            )
            assert all(sender == cheater for sender, _ in cluster.views[CLIENT]), number


@pytest.mark.parametrize(
    ("options", "ring", "prepared"),
    [
        ({"weights": "public"}, 10, False),
        ({"adder": "ripple"}, 24, False),
        ({"key_bits": 4}, 10, False),
        ({}, 10, True),
    ],
    ids=str,
)
def test_altering_a_message_aborts_with_any_option(options, ring, prepared):
    sketch = Sketch(rounds_at_random="key_bits" in options)
    product = sketch.dense(sketch.input(2, ring), 2, ring)
    plan = sketch.plan(sketch.rescale(product, ring, 8, rectify=True, blur=options.get("key_bits", 0)))
    cluster, inputs = Cluster(Quad(**options), plan, sketch.weights), sketch.samples(2)

    def run(cheats):
        return cluster.attempt(inputs, cluster.prepare(2) if prepared else (), cheats)

    for cheater in Quad.servers:
        for number in range(0, len(receivers(run, cheater)), 5):
            outcomes = run({cheater: at_message(number, lambda message: [flipped(message, 0)])})
            assert isinstance(outcomes[CLIENT], STOPPED), (cheater, number)


@pytest.mark.parametrize("prepared", [False, True], ids=["two tiles", "two prepared samples"])
@pytest.mark.parametrize("cheater", ["server1", "server2"])
def test_the_same_error_twice_does_not_cancel(cheater, prepared):
    """Each sample fills a tile, as nearly all of a real layer does."""
    sketch = Sketch()
    plan = sketch.plan(sketch.product(*[sketch.input(1024, 4)] * 2))
    cluster, inputs, altered = Cluster(Quad(), plan, {}), sketch.samples(2), []
    opening = 2 * 1024 * (plan.steps[1].bits + 1) // 8

    def cheat(peer, message):
        if peer == "server3" or message.nbytes != opening:
            return [message]
        altered.append(peer)
        return [torch.cat([flipped(half, 0) for half in message.chunk(2)])]

    outcomes = cluster.attempt(inputs, cluster.prepare(2) if prepared else (), {cheater: cheat})
    assert altered
    assert any(isinstance(outcomes[name], ProtocolAbort) for name in Quad.servers)


def test_a_server_cannot_change_its_part_of_a_seed_once_it_has_committed(monkeypatch, model, cluster):
    """It commits to one set of parts, and then opens and uses another, the same for all its peers."""
    commitment = quad._commitment

    def to_another_part(group, member, part):
        cheats = threading.current_thread().name == "server1" and member == P1
        return commitment(group, member, part[::-1] if cheats else part)

    monkeypatch.setattr(quad, "_commitment", to_another_part)
    outcomes = cluster.attempt(model[2])
    assert all("seeds do not agree with server1" in str(outcomes[f"server{party}"]) for party in (0, 2, 3))


def test_a_server_cannot_commit_to_another_part_for_one_peer(monkeypatch, model, cluster):
    """The two that it treats alike find out from the third's echo."""
    swap = quad.QuadProtocol._swap

    def equivocate(protocol, links, sends, *, offline):
        if links.name == "server1" and len(sends[P2]) == len(
            [g for g in protocol.groups if {P1, P2} <= {*g}]
        ):
            sends = {**sends, P2: [commitment[::-1] for commitment in sends[P2]]}
        return swap(protocol, links, sends, offline=offline)

    monkeypatch.setattr(quad.QuadProtocol, "_swap", equivocate)
    outcomes = cluster.attempt(model[2])
    assert all("seeds do not agree with server2" in str(outcomes[f"server{party}"]) for party in (0, 3))


def test_a_server_that_learns_the_verdict_early_cannot_mend_it(monkeypatch, model, cluster):
    """After an error, P1 finishes with P0 first, and then gives the others a word that makes the sum zero."""
    verify = quad.QuadProtocol.verify

    def rushing(protocol, links, round_keys, digests):
        if links.name != "server1":
            return verify(protocol, links, round_keys, digests)
        keys = dict(zip(protocol.groups_of(P1), round_keys, strict=True))
        pads = {j: quad.aes.keystream(keys[quad.WITHOUT[j]], 0, 32).view(torch.int64) for j in (0, 2, 3)}
        sums = {j: xor_of([pad[:j], pad[j + 1 :]]) for j, pad in pads.items()}
        links.send("server0", torch.zeros(1, dtype=torch.int64))
        for j in pads:
            links.receive(Quad.servers[j], (1,), torch.int64)
        answer = links.receive("server0", (5,), torch.int64)
        mended = answer[:4].clone()
        mended[P1] = xor_of([answer, *sums.values()])
        for j in (2, 3):
            links.send(Quad.servers[j], mended[P1 : P1 + 1])
            links.send(Quad.servers[j], torch.cat([mended, sums[j]]))
        return None

    monkeypatch.setattr(quad.QuadProtocol, "verify", rushing)
    swaps = {"server1": lambda peer, m: [flipped(m, 0) if peer == "server2" and m.nbytes > 160 else m]}
    outcomes = cluster.attempt(model[2], cheats=swaps)
    assert all(isinstance(outcomes[name], ProtocolAbort) for name in ("server2", "server3"))


def test_altering_any_message_while_preparing_aborts_then_or_later(model, cluster):
    inputs = [x[:2] for x in model[2]]

    def prepare(cheats):
        return cluster.converse(lambda name, role: role.prepare(2), cheats)

    for number in range(len(receivers(prepare, "server0"))):
        outcomes = prepare({"server0": at_message(number, lambda message: [flipped(message, 0)])})
        if not any(isinstance(outcome, STOPPED) for outcome in outcomes.values()):
            stock = [{name: made[at] for name, made in outcomes.items()} for at in range(2)]
            outcomes = cluster.attempt(inputs, stock)
            assert isinstance(outcomes[CLIENT], STOPPED), number
        assert any(isinstance(outcome, ProtocolAbort) for outcome in outcomes.values()), number


def reorder(number):
    """A cheat that holds one message back until it has sent the same peer another."""
    numbers, held = itertools.count(), {}

    def cheat(peer, message):
        if next(numbers) == number:
            held[peer] = message
            return []
        return [message, held.pop(peer)] if peer in held else [message]

    return cheat


@pytest.mark.parametrize(
    "cheat",
    [
        lambda number: at_message(number, lambda _: []),
        lambda number: at_message(number, lambda m: [m, m]),
        reorder,
    ],
    ids=["drop", "repeat", "reorder"],
)
@pytest.mark.parametrize("cheater", Quad.servers)
def test_dropping_repeating_or_reordering_stops_every_honest_party(model, cluster, cheater, cheat):
    count = len(receivers(lambda cheats: cluster.attempt(model[2], cheats=cheats), cheater))
    for number in (4, (count - 7) // 2, count - 8):
        outcomes = cluster.attempt(model[2], cheats={cheater: cheat(number)}, deadline=0.5)
        assert all(isinstance(outcome, STOPPED) for name, outcome in outcomes.items() if name != cheater)


def in_span(target, words):
    basis = []
    for word in words:
        basis.append(reduce(lambda x, b: min(x, x ^ b), basis, word))
    return not reduce(lambda x, b: min(x, x ^ b), basis, target)


def unsigned(tensors):
    return [word % 2**64 for x in tensors for word in x.view(torch.int64).tolist()]


class Guesser:
    """The attack of Brüggemann and Schneider (ePrint 2026/234), by a cheater whose guess is right.

    After an error, the digest that P3 makes for its pair with the cheater depends on secrets. The cheater
    knows that pair's key, so a right guess gives it that digest. Here it is told it.
    """

    def __init__(self, monkeypatch, party, *, uses_guess, other_pair_counts=True):
        self.name, self.guess, self.own, self.pads = Quad.servers[party], [], [], []
        other = P1 + P2 - party
        other_key, guessed = Quad.protocol.groups_of(P3).index((other, P3)), threading.Event()
        run_stage, verify, keystream = part.run_stage, quad.QuadProtocol.verify, quad.aes.keystream

        def spy_stage(code, *arguments):
            if threading.current_thread().name == "server3" and arguments[-1][-1] == 0:
                kept = (code[:, 0] != Opcode.DIGEST) | (code[:, 2] != other_key)
                self.guess.append(run_stage(code[kept], *arguments)[-1])
            return run_stage(code, *arguments)

        def spy_keystream(round_keys, nonce, size):
            stream = keystream(round_keys, nonce, size)
            if threading.current_thread().name == self.name:
                self.pads.append(stream)
            return stream

        def cheating_verify(protocol, links, round_keys, digests):
            if links.name == "server3":
                guessed.set()
            if links.name == self.name:
                guessed.wait()
                digests = self.own = self.guess if uses_guess else digests
            elif not other_pair_counts:
                digests = self.guess if links.name == "server3" else []
            verify(protocol, links, round_keys, digests)

        monkeypatch.setattr(part, "run_stage", spy_stage)
        monkeypatch.setattr(quad.aes, "keystream", spy_keystream)
        monkeypatch.setattr(quad.QuadProtocol, "verify", cheating_verify)

    def run(self, cluster, inputs, *, errs):
        def cheat(peer, message):
            swap = peer in ("server1", "server2") and message.nbytes > 160  # seeds and digests are shorter
            return [flipped(message, 0) if errs and swap else message]

        return cluster.attempt(inputs, cheats={self.name: cheat})

    def confirms(self, view):
        """Whether any sum of its pads and of the words it heard in the verification gives its guess away."""
        difference = reduce(xor, unsigned([*self.guess, *self.own]))
        heard = [message for _, message in view[-6:]]
        return difference != 0 and in_span(difference, unsigned([*heard, *self.pads]))


@pytest.mark.parametrize("party", [P1, P2])
@pytest.mark.parametrize(
    ("errs", "other_pair_counts", "passes"), [(False, True, True), (True, True, False), (True, False, True)]
)
def test_a_right_guess_does_not_avert_the_abort(
    monkeypatch, model, cluster, party, errs, other_pair_counts, passes
):
    """The last case compares the cheater's pair alone, and then the outcome does confirm the guess."""
    guesser = Guesser(monkeypatch, party, uses_guess=True, other_pair_counts=other_pair_counts)
    outcomes = guesser.run(cluster, model[2], errs=errs)
    assert [outcomes[name] is None for name in Quad.servers] == [passes] * 4


@pytest.mark.parametrize("party", [P1, P2])
@pytest.mark.parametrize("other_pair_counts", [True, False])
def test_what_a_cheater_sees_does_not_confirm_a_right_guess(
    monkeypatch, model, cluster, party, other_pair_counts
):
    for _ in range(40):
        with monkeypatch.context() as patch:
            guesser = Guesser(patch, party, uses_guess=False, other_pair_counts=other_pair_counts)
            outcomes = guesser.run(cluster, model[2], errs=True)
        # With the honest pair's check taken out, the masks decide whether an error shows at all.
        if other_pair_counts or isinstance(outcomes[CLIENT], STOPPED):
            break
    assert isinstance(outcomes[CLIENT], STOPPED)
    assert guesser.confirms(cluster.views[guesser.name]) == (not other_pair_counts)


@pytest.fixture
def products(monkeypatch):
    """A list that grows with each local step."""
    steps, evaluate = [], LinearSteps.evaluate
    monkeypatch.setattr(
        LinearSteps, "evaluate", lambda *arguments: steps.append(arguments) or evaluate(*arguments)
    )
    return steps


@pytest.mark.parametrize("number", range(4), ids=["server0", "server3", "server1", "server2"])
def test_a_client_whose_shares_disagree_aborts_only_its_own_call(model, cluster, products, number):
    plan, weights, inputs = model
    outcomes = cluster.attempt(inputs, cheats={CLIENT: at_message(number, lambda m: [flipped(m, -1)])})
    assert all(isinstance(outcome, STOPPED) for outcome in outcomes.values())
    assert sum("shares from the client" in str(outcome) for outcome in outcomes.values()) == 2
    # The dealers may go on with the masks, which hold no secret.
    assert not [steps for steps, *_ in products if steps._party in (P1, P2)]
    assert torch.equal(cluster.infer(inputs).outputs[0], Simulator(plan, weights)(inputs).outputs[0])


@pytest.mark.parametrize("weights", ["secret", "public"])
@pytest.mark.parametrize("signed", [False, True])
def test_an_input_outside_its_range_gets_zeros(weights, signed):
    sketch = Sketch()
    plan = sketch.plan(sketch.dense(sketch.input(3, 6, signed), 2, 8))
    assert not plan.checked
    low, width = plan.steps[0].low, plan.steps[1].bits
    values = [low, low + 63, low - 1, low + 64, *(1 << bit for bit in range(6, width))]
    inputs = [torch.tensor([[0, value, 1] for value in values])]
    result = Cluster(Quad(weights), plan, sketch.weights).infer(inputs)
    assert result.out_of_range.tolist() == [False, False] + [True] * (len(values) - 2)
    assert result.outputs[0][:2].any()
    assert not result.outputs[0][2:].any()


@pytest.mark.parametrize("weights", ["secret", "public"])
@pytest.mark.parametrize("name", Quad.servers)
def test_weights_that_do_not_fit_together_abort_before_any_product(model, products, weights, name):
    plan, plain, inputs = model
    held = Quad(weights).deal(plan, plain)
    for key, tensor in held[name].items():
        altered = flipped(tensor, 0).view(tensor.dtype).view(tensor.shape)
        cluster = Cluster(Quad(weights), plan, plain, held | {name: held[name] | {key: altered}})
        outcomes = cluster.attempt(inputs)
        assert all(isinstance(outcome, STOPPED) for outcome in outcomes.values())
        assert "weights do not agree" in str(outcomes[name])
    assert not products
