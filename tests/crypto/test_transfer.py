"""Oblivious transfer: what each side gets, what it does not, and what a cheating or broken peer meets."""

import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secinfer.crypto import curve
from secinfer.crypto.transfer import Receiver, Sender, correction_shape
from secinfer.errors import ProtocolAbort
from secinfer.net import memory
from secinfer.ops import aes
from secinfer.ops.library import kernels
from secinfer.ops.tables import pack_bits
from secinfer.ops.transfer import hash_keys, offer_words, take_words
from tests.net.parties import together


def start(checked):
    links = memory.connect(["sender", "receiver"])
    return together(
        lambda: Sender.start(links["sender"], "receiver", checked=checked),
        lambda: Receiver.start(links["receiver"], "sender", checked=checked),
    )


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "checked"])
def sides(request):
    return start(request.param)


def random(*shape, high=1 << 62):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(shape[-1]))


def assert_transfers(sender, receiver, count):
    labels, choices = random(2, count, 2), random(count, high=2)
    _, received = together(lambda: sender.send(*labels), lambda: receiver.receive(choices))
    assert torch.equal(received, labels[choices, torch.arange(count)])


@pytest.mark.parametrize("count", [0, 1, 129, 4097])
@pytest.mark.usefixtures("_every_instruction_set")
def test_the_receiver_gets_the_labels_that_it_chose(sides, count):
    assert_transfers(*sides, count)


def test_transfers_in_one_direction_start_the_other():
    sender, receiver = start(checked=False)
    assert_transfers(
        *together(
            lambda: Sender.start(receiver._links, "sender", reverse=receiver),
            lambda: Receiver.start(sender._links, "receiver", reverse=sender),
        ),
        300,
    )


def test_pads_are_fresh_and_the_other_one_is_unrelated(sides):
    sender, receiver = sides
    offered, chosen = together(lambda: sender.keys(999), lambda: receiver.keys(torch.zeros(999)))
    pads = [[*sender.pads(offered, 5, torch.int64), receiver.pads(chosen, 5, torch.int64)] for _ in range(2)]
    assert all(torch.equal(zero, mine) for zero, _, mine in pads)
    words = torch.cat([part for zero, one, _ in pads for part in (zero, one, zero ^ one)])
    assert len(words.unique()) == words.numel()


@pytest.mark.parametrize(
    ("ring", "columns", "width", "xor"),
    [
        (torch.int32, 1, 1, False),
        (torch.int32, 5, 13, True),
        (torch.int32, 8, 32, True),
        (torch.int64, 3, 47, False),
    ],
)
def test_words_travel_under_both_pads_and_give_shares_of_the_chosen_ones(ring, columns, width, xor):
    keys, offset, choices = random(301, 2), random(2), random(301, 1, high=2).int()
    words, key = random(301, columns).to(ring), (aes.expand_key(torch.ones(16, dtype=torch.uint8)), 3)
    zeros, ones = (hash_keys(keys, x, *key, columns * ring.itemsize).view(ring) for x in (None, offset))
    shares, message = offer_words(keys, offset, *key, words, width, xor)
    assert torch.equal(shares, zeros if xor else -zeros)
    assert torch.equal(message, pack_bits(zeros ^ ones ^ words if xor else zeros - ones + words, width))
    take_words(keys ^ choices * offset, choices, *key, message, shares, width, xor)
    assert torch.equal(pack_bits(shares, width), pack_bits(choices * words, width))


def test_each_offer_has_fresh_pads(sides):
    sender, receiver = sides
    offered, chosen = together(lambda: sender.keys(99), lambda: receiver.keys(torch.ones(99)))
    words, choices, messages = random(99, 2), torch.ones(99, dtype=torch.int32), []
    for _ in range(2):
        shares, message = sender.offer(offered, words, 64)
        assert torch.equal(receiver.take(chosen, choices, message, shares, 64), words)
        messages.append(message.view(torch.int64))
    assert len(torch.cat(messages).unique()) == 2 * words.numel()


def test_the_sender_lacks_one_leaf_of_each_tree(sides):
    sender, receiver = sides
    held = {bytes(leaf.numpy()) for leaf in sender._leaves}
    lacking = torch.tensor([bytes(leaf.numpy()) not in held for leaf in receiver._leaves])
    assert (lacking.view(correction_shape(0, sender._checked)[0], -1).sum(1) == 1).all()


def test_corrections_hide_the_choices_and_never_repeat(sides):
    sender, receiver = sides
    messages = [receiver.choose(torch.zeros(4096))[0] for _ in range(2)]
    for message in messages:
        sender.accept(message)
    words = torch.cat(messages).view(torch.int64)
    assert len(words.unique()) == words.numel()


def test_inconsistent_choices_abort():
    sender, receiver = start(checked=True)
    honest = receiver.choose

    def choose_differently_in_half_the_rows(choices, rows):
        corrections, keys = honest(choices, rows)
        corrections[::2, 3] ^= 4
        return corrections, keys

    for receiver.choose in (choose_differently_in_half_the_rows, honest):  # there is no second try
        with pytest.raises(ProtocolAbort, match="inconsistent"):
            together(lambda: sender.keys(100), lambda: receiver.keys(random(100, high=2)))


def test_the_check_hides_the_choices():
    _, receiver = start(checked=True)
    links = memory.connect(["sender", "receiver"])
    receiver._links = links["receiver"]
    links["sender"].send("receiver", torch.zeros(16, dtype=torch.uint8))
    receiver.keys(torch.zeros(128))
    links["sender"].receive("receiver", correction_shape(384, checked=True), torch.uint8)
    assert links["sender"].receive("receiver", (129,), torch.int64)[-1] != 0


@pytest.mark.parametrize(
    "point", [bytes(32), b"\x01" + bytes(31), b"\x02" + bytes(31), b"\xff" * 32, b"short"]
)
@pytest.mark.parametrize("side", ["send", "receive"])
def test_a_bad_point_aborts(point, side):
    links = memory.connect(["honest", "broken"])
    links["broken"].send("honest", torch.tensor(list(point), dtype=torch.uint8))
    run, argument = {"send": (curve.send_seeds, 1), "receive": (curve.receive_seeds, torch.ones(1).byte())}[
        side
    ]
    with pytest.raises(ProtocolAbort, match="broken"):
        run(links["honest"], "broken", argument)


def test_a_message_of_the_wrong_size_aborts(sides):
    sender, receiver = sides
    receiver._links.send("sender", torch.zeros(100, dtype=torch.uint8))
    with pytest.raises(ProtocolAbort):
        sender.keys(100)


@pytest.mark.parametrize("pad_bytes", [4, 8, 16, 44])
@pytest.mark.usefixtures("_every_instruction_set")
def test_the_hash_is_the_tweakable_one(pad_bytes):
    common, keys, offset = aes.expand_key(torch.arange(16, dtype=torch.uint8)), random(131, 2), random(2)
    cipher = Cipher(algorithms.AES(bytes(aes.keystream(common, 7, 16).tolist())), modes.ECB()).encryptor()

    def permute(blocks):
        encrypted = bytearray(cipher.update(blocks.numpy().tobytes()))
        return torch.frombuffer(encrypted, dtype=torch.int64).view(blocks.shape)

    positions = torch.arange(131)[:, None] * pad_bytes + torch.arange(0, pad_bytes, 16)
    inner = permute(keys ^ offset)[:, None]
    expected = permute(inner ^ torch.stack([positions, torch.zeros_like(positions)], 2)) ^ inner
    pads = hash_keys(keys, offset, common, 7, pad_bytes)
    assert torch.equal(pads, expected.flatten(1).view(torch.uint8)[:, :pad_bytes])


def test_opcheck():
    leaves, corrections = random(512, 176, high=256).byte(), random(32, 16, high=256).byte()
    checks = ("test_schema", "test_faketensor")
    for op, arguments in [
        (kernels.choose_keys, (leaves, 1, corrections[0].clone(), corrections, None)),
        (kernels.offer_keys, (leaves, 1, random(2), corrections, random(128, 2))),
        (kernels.hash_keys, (random(5, 2), None, leaves[0], 1, 8)),
        (kernels.offer_words, (random(5, 2), random(2), leaves[0], 1, random(5, 3), 40, False)),
        (
            kernels.take_words,
            (random(2, 2), random(2).int(), leaves[0], 1, leaves[1, :16], random(2, 1), 64, False),
        ),
    ]:
        torch.library.opcheck(op.default, arguments, test_utils=checks)
