"""What every kind of link must do."""

import time
from contextlib import closing
from functools import partial

import pytest
import torch

from secinfer.errors import LinkError, ProtocolAbort
from secinfer.net import memory
from secinfer.net.frames import HEADER
from secinfer.net.stream import CHUNK
from tests.net.parties import connect_over_tls, together


@pytest.fixture(params=[memory.connect, connect_over_tls], ids=["memory", "tls"])
def links(request):
    parties = request.param("abc")
    yield parties.values()
    for party in parties.values():
        party.close()


def noise(size, seed=0):
    words = torch.randint(1 << 62, (size // 8 + 1,), generator=torch.Generator().manual_seed(seed))
    return words.view(torch.uint8)[:size]


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(24).view(2, 3, 4),
        torch.arange(9, dtype=torch.int32)[1:],
        torch.arange(5)[None][:, 2],
        torch.tensor(True),
        torch.empty(3, 0, dtype=torch.int64),
        torch.tensor([1.5, -2], dtype=torch.bfloat16),
    ],
    ids=["plain", "unaligned", "odd stride", "scalar", "empty", "bfloat16"],
)
def test_a_tensor_arrives_equal_and_aligned(links, tensor):
    a, b, _ = links
    a.send("b", tensor)
    received = b.receive("a", tensor.shape, tensor.dtype)
    assert torch.equal(received, tensor)
    assert received.data_ptr() % 64 == 0


def test_messages_of_awkward_lengths_keep_their_order(links):
    a, b, _ = links
    edges = [1, 16384 - HEADER.size, 16384, CHUNK - HEADER.size, CHUNK, 2 * CHUNK - HEADER.size]
    messages = [noise(edge + off, seed=edge) for edge in edges for off in (-1, 0, 1)]
    _, received = together(
        lambda: [a.send("b", message) for message in messages],
        lambda: [b.exchange({}, {"a": len(message)})["a"] for message in messages],
    )
    assert all(map(torch.equal, received, messages))


def test_a_swap_far_larger_than_the_buffers_does_not_deadlock(links):
    a, b, _ = links
    size = 100_000_000
    both = noise(size + 64)
    x, y = both[:size], both[64:]
    at_a, at_b = together(
        lambda: a.exchange({"b": x}, {"b": size}), lambda: b.exchange({"a": y}, {"a": size})
    )
    assert torch.equal(at_a["b"], y)
    assert torch.equal(at_b["a"], x)


def test_peers_are_heard_in_whatever_order_they_speak(links):
    a, b, c = links
    large, small = noise(40_000_000), noise(8)
    received, *_ = together(
        lambda: a.exchange({}, {"b": len(small), "c": len(large)}),
        lambda: b.send("a", b.receive("c", small.shape, small.dtype)),
        lambda: (c.send("a", large), c.send("b", small)),
    )
    assert torch.equal(received["b"], small)
    assert torch.equal(received["c"], large)


@pytest.mark.parametrize("expected", [0, 7, 9, 1 << 60])
def test_a_message_of_another_length_aborts_before_anything_is_allocated(links, expected):
    a, b, _ = links
    a.send("b", noise(8))
    with pytest.raises(ProtocolAbort, match="a sent a message of 8 bytes"):
        b.exchange({}, {"a": expected})


@pytest.mark.parametrize(
    "tensor", [torch.zeros(3, 2).T, torch.empty(4, device="meta")], ids=["strided", "meta"]
)
def test_only_contiguous_cpu_tensors_are_sent(links, tensor):
    a, _, _ = links
    with pytest.raises(ValueError, match="contiguous CPU"):
        a.send("b", tensor)


def test_closing_wakes_a_peer_that_waits(links):
    a, b, _ = links
    with pytest.raises(LinkError, match="link to a"):
        together(lambda: b.exchange({}, {"a": 1}), a.close)


def test_bytes_and_rounds_are_counted_by_phase(links):
    a, b, c = links
    for _ in range(3):  # one after another, but none waits for another: one round
        a.send("c", noise(100), offline=True)
        c.exchange({}, {"a": 100})
    assert c.meter.offline_wait > 0
    for _ in range(2):  # a swap is one round
        together(lambda: b.exchange({"c": noise(5)}, {"c": 5}), lambda: c.exchange({"b": noise(5)}, {"b": 5}))
    c.send("a", noise(1))
    a.exchange({}, {"c": 1})

    meters = [party.take_meter() for party in links]
    assert [meter.bytes_sent for meter in meters] == [[0, 300], [10, 0], [11, 0]]
    assert [meter.depth for meter in meters] == [[3, 0], [2, 0], [2, 1]]
    assert meters[0].offline_wait == meters[1].offline_wait == 0
    assert c.meter.depth == c.meter.bytes_sent == [0, 0]


def test_waiting_for_two_peers_at_once_is_counted_once(links):
    a, b, c = links

    def late(party):
        time.sleep(0.05)
        party.send("a", noise(1), offline=True)

    began = time.perf_counter()
    together(lambda: a.exchange({}, {"b": 1, "c": 1}), lambda: late(b), lambda: late(c))
    assert a.meter.offline_wait <= time.perf_counter() - began


def test_memory_links_make_no_copy():
    a, b = memory.connect("ab").values()
    tensor = torch.arange(6).view(2, 3)
    a.send("b", tensor)
    assert b.receive("a", (2, 3), torch.int64).data_ptr() == tensor.data_ptr()


def test_channels_go_at_their_own_pace(links):
    """Each passes messages round the ring, some larger than a socket holds."""
    sizes = [0, 5, 6_000_000, 70, 300_000]

    def talk(channel, number, following, preceding):
        time.sleep(0.01 * ((number + ord(channel.name)) % 4))
        for size in sizes[number:] + sizes[:number]:
            heard = channel.exchange({following: noise(size, number)}, {preceding: size})[preceding]
            assert torch.equal(heard, noise(size, number))
        return channel.meter.bytes_sent[False], channel.meter.depth[False]

    a, b, _ = links
    talks = [
        partial(talk, channel, number, *neighbours)
        for party, neighbours in zip(links, ["bc", "ca", "ab"], strict=True)
        for number, channel in enumerate(party.split(4, most_bytes=10**8))
    ]
    assert set(together(*talks)) == {(sum(sizes), len(sizes))}
    a.send("b", torch.tensor(7))
    assert b.receive("a", (), torch.int64) == 7


def test_interrupting_one_channel_wakes_its_fellows(links):
    a, _, _ = links
    first, *others = a.split(3, most_bytes=1000)

    def wait(channel):
        with pytest.raises(LinkError, match="closed"):
            channel.exchange({}, {"b": 1})

    together(*(partial(wait, channel) for channel in others), lambda: time.sleep(0.05) or first.interrupt())


def test_a_channel_checks_sizes(links):
    (a,), (b,), _ = (party.split(1, most_bytes=1000) for party in links)
    a.send("b", noise(3))
    with pytest.raises(ProtocolAbort, match="3 bytes"):
        b.exchange({}, {"a": 4})


@pytest.mark.parametrize(("channel", "messages"), [(1, [2000]), (1, [0] * 5), (2, [1])])
def test_a_peer_cannot_fill_memory_through_channels(channel, messages):
    a, b = connect_over_tls("ab").values()
    for size in messages:
        a.split(3, most_bytes=0)[channel].send("b", noise(size))
    with closing(a), closing(b), pytest.raises(ProtocolAbort, match="a sent too much"):
        b.split(2, most_bytes=1000)[0].exchange({}, {"a": 1})
