"""Where a party's material comes from: work with the other party, or a dealer."""

from abc import ABC, abstractmethod
from functools import partial

from secinfer.backends.base import CLIENT, Material
from secinfer.backends.tabula import linear
from secinfer.backends.tabula.circuit import Circuit
from secinfer.backends.tabula.gadgets.base import Gadget
from secinfer.backends.tabula.pair import Pair
from secinfer.net.links import Links
from secinfer.net.meter import END
from secinfer.net.shaping import Network
from secinfer.plan.program import Linear, Weights

SERVER = "server0"


class Supply(ABC):
    """For each piece of a batch, call `linear` and then `gadget` on each of the circuit's, in order."""

    @abstractmethod
    def linear(self, samples: int) -> dict[int, Material]:
        """By layer, the client's `mask` r and each party's `share` of W r."""

    @abstractmethod
    def gadget(self, gadget: Gadget, samples: int) -> Material: ...


class Joint(Supply):
    """Homomorphic encryption for the linear layers, and oblivious transfer for the tables."""

    def __init__(
        self, circuit: Circuit, links: Links, held: Weights, packing: linear.Packing, network: Network | None
    ) -> None:
        self._circuit, self._links, self._held, self._options = circuit, links, held, (packing, network)
        serving = links.name == SERVER
        self._pair = Pair(links, CLIENT if serving else SERVER, serving)

    def linear(self, samples: int) -> dict[int, Material]:
        circuit, layers = self._circuit, list(self._circuit.layers.values())
        materials: dict[int, Material] = {at: {} for at in circuit.layers}
        if self._pair.one:
            weights = [self._held[step.weight] for step in circuit.plan.steps if isinstance(step, Linear)]
            shares = linear.server_shares(
                self._links, CLIENT, layers, weights, samples, *self._options, steps=[*materials]
            )
        else:
            for at, layer in circuit.layers.items():
                materials[at]["mask"] = self._pair.uniform(
                    (samples, layer.geometry.in_size), circuit.rings[at]
                )
            masks = [material["mask"] for material in materials.values()]
            shares = linear.client_shares(
                self._links, SERVER, layers, masks, *self._options, steps=[*materials]
            )
        for (at, material), share in zip(materials.items(), shares, strict=True):
            material["share"] = share.to(circuit.rings[at]).contiguous()
        return materials

    def gadget(self, gadget: Gadget, samples: int) -> Material:
        material = gadget.make(samples, partial(gadget.generate, self._pair))
        if gadget is self._circuit.gadgets[-1]:
            self._links.enter(END)
            self._pair.confirm()
            self._links.enter(self._circuit.step_of[gadget])
        return material
