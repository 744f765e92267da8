"""What differs between protocols outside their scripts: seeds, weights and verification."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from secinfer.backends.ledger import Transfer
from secinfer.backends.mpc.formats import Spec
from secinfer.backends.mpc.primitives import Group, Primitives
from secinfer.net.links import Links
from secinfer.plan.program import Weights


class Protocol(ABC):
    """It holds no state. A party's number is the position of its name in `servers`."""

    servers: ClassVar[tuple[str, ...]]
    primitives: ClassVar[type[Primitives]]
    groups: ClassVar[tuple[Group, ...]]  # each has a seed; the last one's keys the range check
    verified: ClassVar[bool]  # whether a server or the client may cheat

    @abstractmethod
    def deal(self, weights: Weights, specs: Mapping[str, Spec]) -> list[Weights]:
        """What each server holds of the weights, under fresh masks."""

    @abstractmethod
    def expand(
        self, held: Weights, specs: Mapping[str, Spec], party: int, device: torch.device
    ) -> Iterator[Tensor]:
        """A server's FACTOR share of each weight in turn, from what `deal` gave it."""

    @abstractmethod
    def agree(self, links: Links) -> list[Tensor]:
        """A new seed for each of the party's groups."""

    @abstractmethod
    def agreement_traffic(self) -> list[list[Transfer]]:
        """The rounds of `agree`."""

    def weight_check(self, held: Weights, party: int, *, public: bool) -> Callable[[Links], None]:
        """What starts each conversation: making sure that the servers' weights fit together."""
        return lambda links: None

    def confirm(self, links: Links, group: Group, tensors: Sequence[Tensor], *, offline: bool) -> None:  # noqa: B027
        """Make sure that the client gave the group's other members the same tensors."""

    def confirmation_traffic(self, group: Group, *, offline: bool) -> list[list[Transfer]]:
        return []

    def verify(self, links: Links, round_keys: Tensor, digests: Sequence[Tensor]) -> None:  # noqa: B027
        """Return only if every check of every script held. It draws at nonce 0, which scripts never use."""

    def verification_traffic(self) -> list[list[Transfer]]:
        return []

    def groups_of(self, party: int) -> list[Group]:
        return [group for group in self.groups if party in group]

    def _pairs(self, group: Sequence[int]) -> Iterator[tuple[str, str]]:
        return itertools.permutations([self.servers[party] for party in group], 2)


def copy_in(ring: torch.dtype, weight: Tensor) -> Tensor:
    """To mask in place: touching new memory takes most of a dealing's time."""
    return weight.to(ring, copy=True, memory_format=torch.contiguous_format)
