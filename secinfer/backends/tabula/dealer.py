"""An opt-in third party that makes the material in the clear. It must collude with neither of the others.

The client's shares come from a seed, and the server is sent the rest. For a linear layer the dealer holds a
mask B of the weights and the client W - B, so that only B r needs sharing. The dealer sees no online message.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from secinfer.backends.base import CLIENT, Material, Server
from secinfer.backends.tabula.circuit import Circuit
from secinfer.backends.tabula.gadgets.base import Gadget
from secinfer.backends.tabula.pair import Alone
from secinfer.backends.tabula.supply import SERVER, Supply
from secinfer.crypto.generator import Generator, fresh_seed
from secinfer.crypto.parameters import SEED_BYTES
from secinfer.net.links import Links
from secinfer.ops.ring import Convolution
from secinfer.plan.program import Linear, Weights

DEALER = "server1"


def mask_weights(circuit: Circuit, weights: Weights) -> dict[str, Weights]:
    """The client's and the dealer's shares of the linear layers' weights."""
    generator, client, dealer = Generator(fresh_seed()), {}, {}
    for at, step in enumerate(circuit.plan.steps):
        if isinstance(step, Linear):
            dealer[str(at)] = generator.uniform(step.geometry.weight_shape, circuit.rings[at])
            client[str(at)] = weights[step.weight].to(circuit.rings[at]) - dealer[str(at)]
    return {CLIENT: client, DEALER: dealer}


def load_layers(circuit: Circuit, held: Weights) -> dict[int, Convolution]:
    return {
        at: Convolution(layer.geometry, held[str(at)], None, layer.bits)
        for at, layer in circuit.layers.items()
    }


class _Seeded:
    """The client's shares, which the dealer draws too."""

    def __init__(self, circuit: Circuit, layers: dict[int, Convolution], seed: Tensor) -> None:
        self._circuit, self._layers, self._uniform = circuit, layers, Generator(seed).uniform

    def layer(self, at: int, samples: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mask r, this party's share of the weights times r, and a pad for that."""
        geometry, ring = self._circuit.layers[at].geometry, self._circuit.rings[at]
        mask = self._uniform((samples, geometry.in_size), ring)
        return mask, self._layers[at](mask), self._uniform((samples, geometry.out_size), ring)

    def shares(self, gadget: Gadget, count: int) -> Material:
        return {
            name: self._uniform((count, *field.shape), field.dtype) for name, field in gadget.fields().items()
        }


class DealtToClient(Supply):
    def __init__(self, circuit: Circuit, links: Links, held: Weights) -> None:
        seed = links.receive(DEALER, (SEED_BYTES,), torch.uint8)
        self._layers, self._seeded = circuit.layers, _Seeded(circuit, load_layers(circuit, held), seed)

    def linear(self, samples: int) -> dict[int, Material]:
        drawn = {at: self._seeded.layer(at, samples) for at in self._layers}
        return {at: {"mask": mask, "share": product.add_(pad)} for at, (mask, product, pad) in drawn.items()}

    def gadget(self, gadget: Gadget, samples: int) -> Material:
        return gadget.make(samples, partial(self._seeded.shares, gadget))


class DealtToServer(Supply):
    def __init__(self, circuit: Circuit, links: Links) -> None:
        self._circuit, self._links = circuit, links

    def linear(self, samples: int) -> dict[int, Material]:
        return {
            at: {
                "share": self._links.receive(
                    DEALER, (samples, layer.geometry.out_size), self._circuit.rings[at]
                )
            }
            for at, layer in self._circuit.layers.items()
        }

    def gadget(self, gadget: Gadget, samples: int) -> Material:
        # The dealer waits to be asked, so that it never runs ahead and fills the memory.
        self._links.send(DEALER, torch.zeros(1, dtype=torch.uint8), offline=True)
        fields = gadget.fields().items()
        return gadget.make(
            samples,
            lambda count: {
                name: self._links.receive(DEALER, (count, *f.shape), f.dtype) for name, f in fields
            },
        )


class Dealer(Server):
    def __init__(self, circuit: Circuit, layers: dict[int, Convolution], links: Links) -> None:
        links.send(CLIENT, seed := fresh_seed(), offline=True)
        self._circuit, self._links, self._seeded = circuit, links, _Seeded(circuit, layers, seed)

    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        if not prepared:
            self._deal(samples)

    def prepare(self, samples: int) -> list[Material]:
        for piece in self._circuit.pieces(samples):
            self._deal(piece)
        return [{} for _ in range(samples)]

    def _deal(self, samples: int) -> None:
        for at in self._circuit.layers:
            self._links.enter(at)
            _, product, pad = self._seeded.layer(at, samples)
            self._links.send(SERVER, product.sub_(pad), offline=True)
        alone = Alone()
        for gadget, at in self._circuit.step_of.items():
            self._links.enter(at)
            self._links.receive(SERVER, (1,), torch.uint8)
            for count in gadget.parts(samples):
                whole, clients = gadget.generate(alone, count), self._seeded.shares(gadget, count)
                for name, field in gadget.fields().items():
                    rest = whole[name] ^ clients[name] if field.xor else whole[name] - clients[name]
                    self._links.send(SERVER, rest.contiguous(), offline=True)
