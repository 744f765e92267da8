"""What the runtime needs of a backend: its roles, each given only its own links and secrets.

The model's owner deals the weights once. A server loads its part once, and then holds any number of
conversations, each with one client over links of its own. The runtime keeps what is prepared, in memory or
on disk, and sees to it that each sample's material is used once.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias

from torch import Tensor

from secinfer.backends.ledger import Ledger
from secinfer.backends.pieces import even_pieces, largest_piece
from secinfer.backends.prediction import Memory, Place, Prediction, Row, places
from secinfer.errors import SecinferError
from secinfer.net.links import Links
from secinfer.net.shaping import Network
from secinfer.plan.cache import by_plan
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

    @by_plan
    def predict(self, plan: Plan, samples: int, *, prepared: bool = False) -> Prediction:
        """What a call on this machine will cost, and `prepare` before it if `prepared`. It runs no protocol.

        A backend's part in this is `rehearse`, `rehearse_preparing`, `material` and `memory`.
        """
        if samples < 1:
            raise ValueError(f"There must be at least one sample, not {samples}.")
        ledger, pieces = Ledger((CLIENT, *self.servers)), even_pieces(samples, self.piece(plan))
        if prepared:
            ledger.then(self.rehearse_preparing(plan, samples))
        for size, times in Counter(pieces).items():
            ledger.then(self.rehearse(plan, size, prepared=prepared), times)
        memory, material = self.memory(plan, pieces[0], prepared=prepared), self.material(plan)
        stored = {place: samples * sum(material.get(place, {}).values()) for place in places(plan)}
        online, offline = ledger.counts
        return Prediction(
            offline=ledger.total(offline=True),
            online=ledger.total(offline=False),
            stored_bytes=samples * max(self.prepared_bytes(plan).values()) if material else 0,
            memory=self.peak_memory(plan, samples, prepared=prepared),
            offline_link_bytes=max(ledger.links[True].values(), default=0),
            online_link_bytes=max(ledger.links[False].values(), default=0),
            rows=tuple(
                Row(place, offline[place], online[place], stored[place], memory.working.get(place, 0))
                for place in places(plan)
            ),
        )

    def rehearse(self, plan: Plan, samples: int, *, prepared: bool) -> Ledger:
        """What the parties send and compute in one `Client.infer`."""
        raise SecinferError(f"The {self.name} backend does not predict its costs.")

    def rehearse_preparing(self, plan: Plan, samples: int) -> Ledger:
        """Likewise in one `Client.prepare`."""
        raise NotImplementedError

    @abstractmethod
    def memory(self, plan: Plan, samples: int, *, prepared: bool = False) -> Memory:
        """To run that many samples at once, beside their prepared material."""

    @by_plan
    def peak_memory(self, plan: Plan, samples: int, *, prepared: bool = False) -> int:
        """`Prediction.memory`, without the work of the rest. Results are int64, in pieces and then joined."""
        piece = largest_piece(samples, self.piece(plan))
        kept = 16 * sum(plan.steps[at].size for at in plan.outputs)
        kept += sum(self.prepared_bytes(plan).values()) if prepared else 0
        return self.memory(plan, piece, prepared=prepared).peak + samples * kept

    def advice(self, plan: Plan, fits: Callable[["Backend", Plan], bool]) -> str:
        """Sentences on the options under which a job that is too large for the memory `fits`, if any."""
        return ""

    def unsteady_steps(self, plan: Plan) -> set[int]:
        """Those whose offline work a server does not do in constant time. It keeps their time to itself."""
        return set()

    def device_memory(self) -> int | None:
        """The bytes left on the GPU that holds prepared material, if one does."""
        return None

    def material(self, plan: Plan) -> dict[Place, dict[str, int]]:
        """What each party stores for a prepared sample. Only a backend that stores something can prepare."""
        return {}

    @by_plan
    def prepared_bytes(self, plan: Plan) -> dict[str, int]:
        """All the `material` of each party."""
        if not (stored := self.material(plan).values()):
            raise SecinferError(
                f"The {self.name} backend cannot prepare: each call does its own offline phase."
            )
        return {party: sum(own.get(party, 0) for own in stored) for party in (CLIENT, *self.servers)}
