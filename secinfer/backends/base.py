"""What the runtime needs of a backend: its roles, each given only its own links and secrets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from torch import Tensor

from secinfer.errors import SecinferError
from secinfer.net.links import Links
from secinfer.plan.program import Plan, Result, Weights

CLIENT = "client"


class Server(ABC):
    """One server's side of one plan."""

    @abstractmethod
    def infer(self, samples: int) -> None:
        """Take part in one `Client.infer`."""

    def prepare(self, samples: int) -> None:
        """Take part in one `Client.prepare`."""
        raise NotImplementedError


class Client(ABC):
    """The side of whoever owns the inputs and the results."""

    @abstractmethod
    def infer(self, inputs: Sequence[Tensor]) -> Result:
        """Run the plan on one piece of a batch: a [samples, size] integer tensor for each input."""

    def prepare(self, samples: int) -> None:
        """Do the offline phase for that many more samples. Later calls use them up, oldest first."""
        raise NotImplementedError


class Backend(ABC):
    """A protocol and its options.

    Subclasses are frozen dataclasses whose fields are JSON values, so that another process can rebuild
    one from `name` and the fields. `client` and every `server` run at the same time, and hand over the
    weights in whatever form the protocol keeps them.
    """

    name: ClassVar[str]
    servers: ClassVar[tuple[str, ...]]
    widest: ClassVar[int]  # the most bits that a plan's value may have
    cheap_bits: ClassVar[int] = 32  # the most that still run in a 32-bit ring

    def on(self, devices: Sequence[str]) -> Self:
        """The same protocol, with each server's linear layers shared among those devices."""
        if set(devices) != {"cpu"}:
            raise ValueError(f"The {self.name} backend runs only with device='cpu'.")
        return self

    @abstractmethod
    def client(self, plan: Plan, weights: Weights, links: Links) -> Client: ...

    @abstractmethod
    def server(self, plan: Plan, links: Links) -> Server:
        """The role of the server named `links.name`."""

    @abstractmethod
    def piece(self, plan: Plan) -> int:
        """The most samples to run at once."""

    @abstractmethod
    def memory(self, plan: Plan, samples: int) -> int:
        """Roughly the bytes that all roles together need to run that many samples at once."""

    def device_memory(self) -> int | None:
        """The bytes left on the GPU that holds prepared material, if one does."""
        return None

    def prepared_bytes(self, plan: Plan) -> dict[str, int]:
        """What each party stores for a prepared sample. Only a backend that knows is asked to prepare."""
        raise SecinferError(
            f"The {self.name} backend cannot prepare ahead of time: each call does its own offline phase. "
            "Call the module directly, or use backend='garbled'."
        )
