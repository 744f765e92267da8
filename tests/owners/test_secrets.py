"""What each party of a job gets to see, and what a cheating owner can do."""

from collections import defaultdict

import pytest
import torch

import secinfer
from secinfer.backends.garbled.owners import Encoder
from secinfer.crypto.transfer import Receiver
from secinfer.net.tls import TlsLinks
from secinfer.quant.encoding import Encoding
from secinfer.runtime.cluster.owners import owner
from tests.owners.sites import compiled, inputs, parts

X = inputs(2)


@pytest.fixture
def secrets(monkeypatch):
    """The labels of zero and the offset of every circuit whose input is encoded."""
    surrender, seen = Encoder.surrender, []
    monkeypatch.setattr(Encoder, "surrender", lambda self: seen.append(x := surrender(self)) or x)
    return seen


@pytest.fixture
def sent(monkeypatch):
    """The messages for each party. Those of an owner are under (that owner's peer, "client")."""
    exchange, seen = TlsLinks.exchange, defaultdict(list)

    def recording(self, sends, receives, **options):
        for peer, tensor in sends.items():
            seen[peer, self.name].append(tensor.numpy().tobytes())
        return exchange(self, sends, receives, **options)

    monkeypatch.setattr(TlsLinks, "exchange", recording)
    return seen


def blocks(*tensors):
    return {label.numpy().tobytes() for x in tensors for label in x.reshape(-1, 2)}


def heard_by(name, sent):
    messages = [x for (peer, _), these in sent.items() if peer == name for x in these]
    return {x[at : at + 16] for x in messages for at in range(0, len(x), 16)}


def test_nobody_but_the_garbler_sees_two_labels_of_a_wire_or_the_offset(site, secrets, sent, monkeypatch):
    receive, taken = Receiver.receive, []
    monkeypatch.setattr(Receiver, "receive", lambda *args: taken.append(x := receive(*args)) or x)
    site().run(parts(*X))
    assert len(secrets) == 2
    alice, evaluator = blocks(*taken), heard_by("server0", sent)
    image, _ = compiled().public_plan()[1].inputs
    assert len(alice) == 2 * 8 * image.bits
    for zeros, offset in secrets:
        labels = blocks(zeros, zeros ^ offset)
        for name in "alice", "bob", "carol", "garbler":
            assert not heard_by(name, sent) & (labels | blocks(offset))
        assert all(len(evaluator & blocks(zero, zero ^ offset)) == 1 for zero in zeros)
        for view in evaluator, alice, heard_by("alice", sent), heard_by("carol", sent):
            whole = bytearray(b"".join(x for x in view if len(x) == 16))
            assert not view & blocks(torch.frombuffer(whole, dtype=torch.int64).view(-1, 2) ^ offset, offset)
    assert alice <= evaluator


def test_the_results_owner_gets_only_keys_hashes_and_the_outputs_labels(site, sent):
    servers = site()
    for name in "alice", "bob", "carol":
        servers.connect(name)
    sent.clear()
    servers.run(parts(*X))
    plan = compiled().public_plan()[1]
    wires = 1 + sum(plan.steps[at].bits * plan.steps[at].size for at in plan.outputs)
    assert [*map(len, sent["carol", "garbler"])] == [2 * 16, 2 * 2 * wires * 16]
    assert [*map(len, sent["carol", "server0"])] == [2 * wires * 16]
    assert not any(sent[pair] for pair in [("bob", "garbler"), ("bob", "server0"), ("alice", "server0")])


def test_the_garbler_sees_noise_in_place_of_an_untrusting_owners_input(site, sent):
    site().run(parts(*(torch.zeros_like(x) for x in X)))
    plain = [x for x in sent["garbler", "client"] if x.count(0) > len(x) / 2 and len(x) > 1]
    image, extra = compiled().public_plan()[1].inputs
    assert [*map(len, plain)] == [2 * (4 * image.bits + 2 * extra.bits)]  # which is bob's


def test_an_owner_that_cheats_in_the_transfer_gets_no_label_and_uses_up_the_circuits(
    site, model, secrets, sent, monkeypatch
):
    servers, choose = site(), Receiver.choose
    with secinfer.connect(servers.path, "garbler", model=model) as garbler:
        garbler.prepare(2)

    def inconsistent(self, choices, rows):
        corrections, keys = choose(self, choices, rows)
        corrections[::2, 0] ^= 1
        return corrections, keys

    with monkeypatch.context() as patch:
        patch.setattr(Receiver, "choose", inconsistent)
        for error in servers.run(parts(*X)).values():
            assert isinstance(error, secinfer.ProtocolAbort)
    assert len(sent["alice", "garbler"][-1]) == 16  # the challenge
    assert not list(servers.folder.glob("material/garbler/**/*.unused"))
    spent = blocks(*(offset for _, offset in secrets))
    secrets.clear()
    assert torch.equal(servers.run(parts(*X))["carol"], compiled().simulate(*X))
    assert len(blocks(*(offset for _, offset in secrets)) - spent) == 2


def test_owners_that_skip_their_range_check_wrap_nothing_and_only_the_results_owner_hears(site, monkeypatch):
    program = compiled().latest_plan()[1]
    image, extra = program.plan.inputs
    draws = torch.Generator().manual_seed(0)
    ends = [
        x.low + ((1 << x.bits) - 1) * torch.randint(2, (24, x.size), generator=draws) for x in (image, extra)
    ]
    ends[0][::2] //= 8
    ends[1][::2] //= 8
    expected = program.simulator(ends, 0)
    assert 0 < expected.out_of_range.sum() < 24

    monkeypatch.setattr(Encoding, "encode", lambda self, rows: [x.long() for x in rows])
    bits_of = owner.bits_of
    monkeypatch.setattr(owner, "bits_of", lambda x, bits: bits_of(x, bits) | 6 * (x.shape[1] == extra.size))
    outcomes = site().run(parts(ends[0].view(-1, 3, 4).float(), ends[1].float()))
    assert isinstance(error := outcomes.pop("carol"), secinfer.RangeError)
    assert error.samples == expected.out_of_range.nonzero().flatten().tolist()
    assert torch.equal(error.output, program.encoding.decode(expected)[0].float())
    assert not error.output[error.samples].any()  # the circuit's doing: the decoder changes nothing
    assert set(outcomes.values()) == {None}
