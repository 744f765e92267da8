"""What a call will cost, in all and place by place."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import add
from typing import NamedTuple, TypeAlias

from secinfer.net.meter import BEGIN, END
from secinfer.plan.program import Linear, MatrixProduct, Plan, Product, Step

Place: TypeAlias = int
"""A step's position in the plan, or `BEGIN` or `END`, as in the links' meters."""


def places(plan: Plan) -> list[Place]:
    return [BEGIN, *range(len(plan.steps)), END]


class Count(NamedTuple):
    """Of one phase, at all parties together.

    Bytes and rounds are as the links count them. The rest is what the protocol requires, without the
    kernels' padding or savings. Modular products are the homomorphic encryption's, in 64-bit words.
    """

    bytes: int = 0
    rounds: int = 0
    multiply_adds_8: int = 0
    multiply_adds_32: int = 0
    multiply_adds_64: int = 0
    modular_products: int = 0
    aes_blocks: int = 0
    messages: int = 0

    @staticmethod
    def of_multiply_adds(count: int, word_bytes: int) -> "Count":
        return Count(**{f"multiply_adds_{8 * word_bytes}": count})

    def plus(self, other: "Count") -> "Count":
        return Count(*map(add, self, other))

    def times(self, factor: int) -> "Count":
        return Count(*(factor * number for number in self))


class Memory(NamedTuple):
    """The resident bytes that all parties together add to an idle process that has compiled the model."""

    held: int  # from the first call on: the parties' weights, as their kernels want them
    working: Mapping[Place, int]  # beside that, while a place runs
    loading: int = 0  # beside that, while the weights are dealt and laid out

    @property
    def peak(self) -> int:
        return self.held + max(self.loading, *self.working.values())


@dataclass(frozen=True)
class Row:
    """Its rounds are what it adds to the longest chain of messages, so the rows' counts add up."""

    place: Place
    offline: Count
    online: Count
    stored_bytes: int  # at all parties together, if the samples are prepared
    memory: int  # as `Memory.working`


@dataclass(frozen=True)
class Prediction:
    """For prepared samples, `offline` is the cost of `prepare`, and `online` that of the call after it."""

    offline: Count
    online: Count
    stored_bytes: int  # the most that one party holds, if the samples are prepared
    memory: int  # at the peak, with any prepared material
    offline_link_bytes: int  # the most that one party sends to one other
    online_link_bytes: int
    rows: tuple[Row, ...]  # one for each of the plan's `places`


def multiply_adds(step: Step) -> int:
    """Of one sample, in the clear."""
    match step:
        case Linear():
            return step.geometry.multiply_adds
        case MatrixProduct():
            return step.size * step.depth
    return step.size if isinstance(step, Product) else 0
