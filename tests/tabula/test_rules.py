"""The security rules, each seen from what one party receives and holds."""

from collections import Counter

import numpy as np
import pytest
import torch

from secinfer import ProtocolAbort, Tabula
from secinfer.backends.tabula import walk
from secinfer.backends.tabula.gadgets import base as gadget_base
from secinfer.backends.tabula.gadgets.base import Party
from secinfer.backends.tabula.gadgets.lookup import CompactLookup, Lookup
from secinfer.backends.tabula.gadgets.products import Multiply, Select
from secinfer.backends.tabula.gadgets.window import Window
from secinfer.backends.tabula.pair import Pair
from secinfer.net import memory
from secinfer.net.links import Links
from secinfer.ops import aes
from secinfer.ops.tables import Reading
from tests.conformance.plans import Sketch
from tests.net.parties import together

SAMPLES = 600
BACKENDS = [Tabula(), Tabula(bits=6, table="value"), Tabula(preprocessing="dealer")]
every_backend = pytest.mark.parametrize("backend", BACKENDS, ids=["sign", "value", "dealer"])


class Tapped(Links):
    """Keeps all that a party sends, and may alter one message."""

    def __init__(self, links):
        super().__init__(links.name)
        self.links, self.online, self.offline, self.alter = links, [], [], lambda message: message

    def exchange(self, sends, receives, *, offline=False):
        (self.offline if offline else self.online).extend(
            x.flatten().view(torch.uint8).clone() for x in sends.values()
        )
        return self.links.exchange(
            {peer: self.alter(x) for peer, x in sends.items()}, receives, offline=offline
        )


class Conversation:
    def __init__(self, backend, plan, weights):
        held = backend.deal(plan, weights)
        self.links = {name: Tapped(links) for name, links in memory.connect(held).items()}
        self.client, *self.servers = self.run(
            lambda: backend.client(plan, held["client"], self.links["client"]),
            *(lambda n=name: backend.server(plan, n, held[n])(self.links[n]) for name in backend.servers),
        )

    def run(self, *parts):
        def closing(part):
            try:
                return part()
            except Exception as error:
                self.errors.append(error)
                for tapped in self.links.values():
                    tapped.links.close()

        self.errors = []
        results = together(*(lambda part=part: closing(part) for part in parts))
        if self.errors:
            raise self.errors[0]
        return results

    def prepare(self, samples):
        return self.run(*(lambda role=role: role.prepare(samples) for role in (self.client, *self.servers)))

    def infer(self, inputs, prepared=((), (), ())):
        for tapped in self.links.values():
            tapped.online.clear()
            tapped.offline.clear()
        return self.run(
            lambda: self.client.infer(inputs, prepared[0]),
            *(
                lambda s=s, own=own: s.infer(len(inputs[0]), own)
                for s, own in zip(self.servers, prepared[1:], strict=False)
            ),
        )[0]


def network(zeros=False):
    """Every kind of gadget, and a range check that zeros pass and large inputs fail."""
    sketch = Sketch(rounds_at_random=True)
    hidden = sketch.rescale(sketch.dense(sketch.input(4, 8), 4, 6), 6, kept=6, rectify=True)
    wide = sketch.rescale(sketch.product(hidden, sketch.lookup(hidden, 1, 5)), 0, kept=9, blur=2)
    plan = sketch.plan(sketch.dense(sketch.max(sketch.lookup(wide, 1, 14), 2, 4), 4, 4))
    weights = {name: w * (not zeros) for name, w in sketch.weights.items()}
    return plan, weights, [sketch.samples(SAMPLES)[0] * (not zeros)]


def assert_uniform(bits):
    """Each column of [draws, columns] bits is fair, to six standard deviations."""
    assert (abs(bits.mean(0) - 0.5) < 3 / np.sqrt(len(bits))).all()


def bits_of(values, bits):
    return (values.reshape(-1, 1).long() >> torch.arange(bits) & 1).numpy()


@every_backend
@pytest.mark.parametrize("zeros", [False, True])
def test_all_that_is_opened_or_sent_for_it_is_uniform(monkeypatch, backend, zeros):
    plan, weights, inputs = network(zeros)
    seen, honest = [], Party.open

    def spy(party, *shares):
        opened = honest(party, *shares)
        seen.extend((share.clone(), value, bits) for (share, bits), value in zip(shares, opened, strict=True))
        return opened

    monkeypatch.setattr(Party, "open", spy)
    Conversation(backend, plan, weights).infer(inputs)
    assert len(seen) > 20
    for own, opened, bits in seen:
        assert 0 <= opened.min() <= opened.max() < 1 << bits
        for view in (opened, opened - own):
            assert_uniform(bits_of(view, bits))


def secrets_of(gadget, shares):
    """The bits of each mask that the gadget opens a value under, as [elements, bits], from shares of them."""
    if isinstance(gadget, Window):
        widths = {"low": gadget.kept - 1, "top": 1, "coin": 1}
    elif isinstance(gadget, Lookup):
        return bits_of(sum(own["mask"] for own in shares), gadget.bits)
    elif isinstance(gadget, Multiply):
        widths = {"left": gadget.width, "right": gadget.width}
    else:
        widths = {"coin": 1, "mask": gadget.width}
    parts = (bits_of(sum(own[name] for own in shares), bits) for name, bits in widths.items())
    return np.hstack([part.reshape(SAMPLES, -1) for part in parts])


@pytest.mark.parametrize(
    "gadget",
    [
        Window(1, Reading.RECTIFIED, kept=9, width=12, longest=12, shift=3, blur=2, checked_bits=11),
        Window(1, Reading.VALUE, kept=16, width=18, longest=12),
        Lookup(1, torch.arange(16)[None], 6),
        CompactLookup(1, torch.arange(512)[None], 10),
        Multiply(1, 5, 2, 2, 2),
        Select(1, 7, 2),
    ],
    ids=["window", "digits", "lookup", "compact", "multiply", "select"],
)
def test_no_bit_of_a_mask_follows_from_what_one_party_drew_or_holds(gadget):
    links = memory.connect(["client", "server0"])

    def side(name, peer):
        pair, chosen = Pair(links[name], peer, name == "server0"), []
        choose = pair.choose
        pair.choose = lambda bits: chosen.append(bits.clone()) or choose(bits)
        return gadget.generate(pair, SAMPLES), chosen[0]

    sides = together(lambda: side("client", "server0"), lambda: side("server0", "client"))
    shares = [material for material, _ in sides]
    secrets = secrets_of(gadget, shares)
    assert_uniform(secrets)
    for (own, chosen), other in zip(sides, shares[::-1], strict=True):
        assert_uniform(secrets_of(gadget, [other]))  # what is left without this party's share
        known = [secrets_of(gadget, [own])]
        if not isinstance(gadget, Multiply):  # whose choices are the bits of its share
            known.append(chosen.view(-1, SAMPLES).T.numpy())
        assert_uniform((secrets[:, :, None] ^ np.hstack(known)[:, None]).reshape(SAMPLES, -1))


def test_an_index_is_opened_only_modulo_its_table_under_a_mask_that_neither_party_knows():
    sketch = Sketch()
    plan = sketch.plan(sketch.lookup(sketch.input(4096, 8), 1, 16))
    talk = Conversation(Tabula(), plan, {})
    prepared = talk.prepare(1)
    talk.infer([torch.zeros(1, 4096, dtype=torch.int64)], prepared)
    (up,), (down, _output) = (talk.links[name].online for name in ("client", "server0"))
    assert len(up) == len(down) == 4096  # two bytes a lookup
    for known in (0, *(own[0]["gadget.0/mask"] for own in prepared)):
        counts = torch.bincount((up.int() + down - known) & 255, minlength=256)
        assert ((counts - 16) ** 2 / 16).sum() < 400  # chi-squared with 255 degrees: 6 standard deviations


@pytest.mark.parametrize("backend", [Tabula(), Tabula(preprocessing="dealer")], ids=["joint", "dealer"])
def test_a_partys_table_does_not_show_the_mask(backend):
    """The table steps where the mask is. If one party's share of it were biased there, that would show."""
    sketch = Sketch()
    plan = sketch.plan(sketch.not_negative(sketch.input(8192, 6)))
    (client,), (server,), *_ = Conversation(backend, plan, {}).prepare(1)
    mask = (client["gadget.0/low"] + server["gadget.0/low"])[:, None] & 31
    assert torch.equal(
        (client["gadget.0/table"] ^ server["gadget.0/table"]).long()[:, 0], (1 << mask.long()) - 1
    )
    for own in (client, server):
        table = own["gadget.0/table"][:, 0]
        steps = table ^ table << 1
        assert_uniform((steps >> (mask + torch.arange(32)) % 32 & 1).numpy())
        assert_uniform(bits_of(mask[:, 0] - own["gadget.0/low"], 5))


@every_backend
def test_messages_have_the_same_lengths_and_no_bias_whatever_the_secrets(backend):
    lengths = []
    for zeros in (False, True):
        plan, weights, inputs = network(zeros)
        talk = Conversation(backend, plan, weights)
        talk.infer(inputs)
        lengths.append([[*map(len, links.offline + links.online)] for links in talk.links.values()])
        for name in ("client", "server0"):
            # The last message has the outputs. The first are ciphertexts, which have tests of their own.
            links = talk.links[name]
            for message in links.online[:-1] + links.offline[-40:] * (backend.preprocessing == "joint"):
                if len(message) > 16:
                    assert_uniform(np.unpackbits(message[:-4].numpy()))
    assert lengths[0] == lengths[1]


@every_backend
def test_no_mask_serves_twice_and_torchs_seed_changes_nothing(backend):
    plan, weights, inputs = network(zeros=True)
    inputs, messages = [inputs[0][:128]], Counter()
    for _ in range(2):
        torch.manual_seed(0)
        talk = Conversation(backend, plan, weights)
        for _ in range(2):
            torch.manual_seed(0)
            talk.infer(inputs)
            messages.update(
                bytes(x[:16].numpy()) for name in ("client", "server0") for x in talk.links[name].online
            )
    assert set(messages.values()) == {1}


def test_each_prepared_sample_has_material_of_its_own_and_serves_in_another_conversation():
    plan, weights, inputs = network()
    prepared = Conversation(Tabula(), plan, weights).prepare(3)
    for own in prepared:
        assert len({bytes(material["layer.1/share"].numpy()) for material in own}) == 3
        assert len(
            {x.untyped_storage().data_ptr() for material in own for x in material.values()}
        ) == 3 * len(own[0])
    talk, small = Conversation(Tabula(), plan, weights), [inputs[0][:2] * 0]
    result = talk.infer(small, [own[::-2] for own in prepared])
    assert not result.out_of_range.any()
    assert not any(links.offline for links in talk.links.values())


def test_the_client_holds_no_weight_and_the_dealer_hears_nothing_online():
    plan, weights, inputs = network(zeros=True)
    assert Tabula().deal(plan, weights)["client"] == {}
    backend = Tabula(preprocessing="dealer")
    dealings = [backend.deal(plan, weights) for _ in range(2)]
    shares = torch.cat([x.flatten() for held in dealings for x in held["client"].values()])
    assert len(shares.unique()) == len(shares)
    talk = Conversation(backend, plan, weights)
    prepared = talk.prepare(2)
    talk.links["server1"].links.close()
    assert not talk.infer([inputs[0][:2]], prepared).out_of_range.any()


@pytest.mark.parametrize(
    "backend", [Tabula(preprocessing="dealer"), Tabula(table="value", preprocessing="dealer")]
)
def test_large_tables_are_read_where_each_sample_keeps_them(backend, monkeypatch):
    monkeypatch.setattr(gadget_base, "_WORTH_A_CALL", 0)
    sketch = Sketch()
    plan = sketch.plan(sketch.rescale(sketch.input(33, 7), 0, kept=7, rectify=True))
    talk, x = Conversation(backend, plan, {}), torch.arange(-50, 49).view(3, 33)
    assert torch.equal(talk.infer([x], talk.prepare(3)).outputs[0], x.relu())


def test_a_flagged_sample_shows_only_its_bit_and_no_digest_is_sent(monkeypatch):
    plan, weights, inputs = network()
    talk, parts, digest = Conversation(Tabula(), plan, weights), [], aes.digest
    monkeypatch.setattr(
        walk.aes, "digest", lambda *arguments: parts.append((arguments, digest(*arguments))) or parts[-1][1]
    )
    result = talk.infer(inputs)
    assert SAMPLES / 2 < result.out_of_range.sum() < SAMPLES
    assert not result.outputs[0][result.out_of_range].any()

    totals = {}
    for (_, round_keys, _), part in list(parts):
        totals[id(round_keys)] = totals.get(id(round_keys), 0) ^ part
    sent = b"".join(bytes(x.numpy()) for links in talk.links.values() for x in links.online)
    assert len(totals) == 2
    assert not any(bytes(x.numpy()) in sent for total in totals.values() for x in total[:20].split(1))


def test_the_digests_key_is_fresh_and_comes_after_all_that_it_checks():
    plan, weights, inputs = network()
    talk, keys = Conversation(Tabula(), plan, weights), []
    for _ in range(2):
        talk.infer(inputs)
        keys.append(talk.links["server0"].online[-5])  # then two lookups, the zeroing and the outputs
    assert len(keys[0]) == 16
    assert not torch.equal(*keys)


@pytest.mark.parametrize("broken", ["client", "server0"])
@pytest.mark.parametrize("position", [0, 5, 17, -3])
def test_a_message_cut_short_aborts(broken, position):
    plan, weights, inputs = network()
    talk, inputs = Conversation(Tabula(), plan, weights), [inputs[0][:2]]
    talk.infer(inputs)
    tapped = talk.links[broken]
    turns = iter(range(-(position % len(tapped.online + tapped.offline)), 1000))
    tapped.alter = lambda x: x.flatten()[:-1] if next(turns) == 0 else x
    with pytest.raises(ProtocolAbort, match=broken):
        talk.infer(inputs)


@pytest.mark.parametrize("broken", ["client", "server0"])
@pytest.mark.parametrize("position", [0, 3, 6])
def test_a_damaged_transfer_message_aborts(broken, position):
    sketch = Sketch()
    talk = Conversation(Tabula(), sketch.plan(sketch.not_negative(sketch.input(64, 8))), {})
    turns = iter(range(-position, 1000))
    talk.links[broken].alter = lambda x: x ^ 1 if next(turns) == 0 else x
    with pytest.raises(ProtocolAbort, match=f"{broken} sent a damaged"):
        talk.prepare(1)
