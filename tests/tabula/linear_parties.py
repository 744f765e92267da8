"""Runs both sides of the homomorphic linear protocol, in two threads."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from secinfer.backends.tabula.linear import Layer, client_shares, server_shares
from secinfer.net.links import PeerLost
from secinfer.net.memory import connect
from secinfer.ops.ring import Convolution
from secinfer.quant.proof import norm_bits


class Run(NamedTuple):
    client: list
    server: list
    meters: list
    made: Counter


def random_layer(geometry, bits=24, weight_bits=8, samples=1, seed=0):
    """The layer, its weights and its masks."""
    random = torch.Generator().manual_seed(seed)
    weight = torch.randint(
        -(1 << weight_bits - 1), 1 << weight_bits - 1, geometry.weight_shape, generator=random
    )
    masks = torch.randint(-(1 << 62), 1 << 62, (samples, geometry.in_size), generator=random)
    return Layer(geometry, bits, norm_bits(weight.double())), weight, masks


def run(cases, packing, wrap=lambda links: links):
    """Raises the error that came first."""
    layers, weights, masks = zip(*cases, strict=True)
    links, made = connect(["client", "server"]), Counter()

    def play(name, role, *arguments, **options):
        try:
            return role(wrap(links[name]), *arguments, **options)
        except BaseException:
            links[name].close()
            raise

    with ThreadPoolExecutor(2) as pool:
        sides = [
            pool.submit(play, "client", client_shares, "server", layers, masks, packing),
            pool.submit(
                play, "server", server_shares, "client", layers, weights, len(masks[0]), packing, made=made
            ),
        ]
    sides_at_fault = [
        side for side in sides if side.exception() and not isinstance(side.exception(), PeerLost)
    ]
    for side in sides_at_fault:
        side.result()
    return Run(*(side.result() for side in sides), [end.meter for end in links.values()], made)


def assert_shared(cases, result):
    for (layer, weight, masks), client, server in zip(cases, result.client, result.server, strict=True):
        expected = Convolution(layer.geometry, weight, None)(masks)
        assert torch.equal(layer.reduce(client + server), layer.reduce(expected)), layer
        assert torch.equal(layer.reduce(client), client)
        assert torch.equal(layer.reduce(server), server)
