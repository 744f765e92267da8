"""What the runtime needs of a backend: its roles, each given only its own links and secrets.

The model's owner deals the weights once. A server loads its part once, and then holds any number of
conversations, each with one client over links of its own. The runtime keeps what is prepared, in memory or
on disk, and sees to it that each sample's material is used once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias

from torch import Tensor

from secinfer.errors import SecinferError
from secinfer.net.links import Links
from secinfer.net.shaping import Network
from secinfer.plan.program import Plan, Result, ShortIndex, Weights

CLIENT = "client"

Material: TypeAlias = dict[str, Tensor]
"""What one party keeps of one prepared sample. It serves in any conversation under the same dealing."""


class Server(ABC):
    """One server's side of one conversation."""

    @abstractmethod
    def infer(self, samples: int, prepared: Sequence[Material]) -> None:
        """Take part in one `Client.infer`."""

    def prepare(self, samples: int) -> list[Material]:
        """Take part in one `Client.prepare`."""
        raise NotImplementedError


class Client(ABC):
    """The side of whoever owns the inputs and the results."""

    @abstractmethod
    def infer(self, inputs: Sequence[Tensor], prepared: Sequence[Material]) -> Result:
        """Run the plan on one piece of a batch: a [samples, size] integer tensor for each input.

        `prepared` has each sample's material, or is empty, and then the call does its own offline phase.
        """

    def prepare(self, samples: int) -> list[Material]:
        """Do the offline phase for that many samples, which may be used in any grouping."""
        raise NotImplementedError


class Backend(ABC):
    """A protocol and its options.

    Subclasses are frozen dataclasses whose fields are JSON values, so that another process can rebuild
    one from `name` and the fields.
    """

    name: ClassVar[str]
    widest: ClassVar[int]  # the most bits that a plan's value may have
    cheap_bits: ClassVar[int] = 32  # the most that still run in a 32-bit ring
    busy_client: ClassVar[bool] = False  # whether it needs a share of the cores, as a server does
    direct_bits: ClassVar[int] = 7  # a function of a value with at most this many bits is one `Lookup`

    @property
    def rounds_at_random(self) -> bool:
        """Whether its plans' rescales are to be `random`."""
        return False

    @property
    def short_index(self) -> ShortIndex | None:
        """If given, its plans' rescales may have `blur`."""
        return None

    @property
    @abstractmethod
    def servers(self) -> tuple[str, ...]: ...

    def on(self, devices: Sequence[str]) -> Self:
        """The same protocol, with each server's linear layers shared among those devices."""
        if set(devices) != {"cpu"}:
            raise ValueError(f"The {self.name} backend runs only with device='cpu'.")
        return self

    def over(self, network: Network) -> Self:
        """The same protocol, with its automatic choices made for that network."""
        return self

    @abstractmethod
    def deal(self, plan: Plan, weights: Weights) -> dict[str, Weights]:
        """What the client and each server may hold of the weights, under fresh masks: contiguous tensors."""

    @abstractmethod
    def client(self, plan: Plan, held: Weights, links: Links) -> Client:
        """Start a conversation, while every server starts its side."""

    @abstractmethod
    def server(self, plan: Plan, name: str, held: Weights) -> Callable[[Links], Server]:
        """Load one server's weights. The result starts a conversation, and several may run at once."""

    @abstractmethod
    def piece(self, plan: Plan) -> int:
        """The most samples to run at once."""

    @abstractmethod
    def memory(self, plan: Plan, samples: int) -> int:
        """Roughly the bytes that all roles together need to run that many samples at once."""

    def advice(self, plan: Plan, fits: Callable[["Backend", Plan], bool]) -> str:
        """Sentences on the options under which a job that is too large for the memory `fits`, if any."""
        return ""

    def device_memory(self) -> int | None:
        """The bytes left on the GPU that holds prepared material, if one does."""
        return None

    def prepared_bytes(self, plan: Plan) -> dict[str, int]:
        """What each party stores for a prepared sample. Only a backend that knows is asked to prepare."""
        raise SecinferError(f"The {self.name} backend cannot prepare: each call does its own offline phase.")
