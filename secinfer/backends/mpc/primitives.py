"""The messages that every layer is made of, for bits and words alike.

P1 and P2 hold the same masked values, and the dealer holds the masks. All that a layer needs is sums of
products of the one kind with the other. Every message is padded with a fresh value from a seed that its
receiver lacks, and all that P0 sends is offline.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from secinfer.backends.mpc.formats import P0, P1, P2, Form
from secinfer.backends.mpc.script.values import Bit, Script, V, Word

Element = TypeVar("Element", Bit, Word)
Group: TypeAlias = tuple[int, ...]
"""Parties that share a seed, in order."""


class Primitives(ABC):
    """Writes the messages of one script. Plain integers stand for values that all parties know."""

    start: ClassVar[Mapping[int, int]]  # each party's first round
    dealers: ClassVar[Group]  # all who know the masks

    def __init__(self, word_bits: int) -> None:
        self.script = Script(self.start, word_bits)
        self._dealt: dict[tuple[Bit | Word, int], Any] = {}

    @abstractmethod
    def open(self, words: Mapping[int, Word], form: Form, bits: int) -> tuple[Word, Word]:
        """From each party's FACTOR or SUM share to the masked value and its mask."""

    @abstractmethod
    def factor(self, known: Word, mask: Word, bits: int) -> dict[int, Word]:
        """Each party's FACTOR share of known - mask."""

    def sum_products(
        self, kind: type[Element], products: Sequence[tuple[Element | int, Element | int]], bits: int
    ) -> tuple[Element | int, Element | int]:
        """The masked sum and its mask. P1 and P2 hold each first factor, and the dealer each second."""
        return self.swap(kind, self.split(kind, products, bits), bits)

    def split(
        self, kind: type[Element], products: Sequence[tuple[Element | int, Element | int]], bits: int
    ) -> dict[int, Element | int]:
        """P1's and P2's additive shares of the sum of the products."""
        first: Element | int = 0
        second: Element | int = 0
        for known, dealers in products:
            if isinstance(dealers, int):
                first += known * dealers
            else:
                share1, share2 = self.deal(dealers, bits)
                first, second = first + known * share1, second + known * share2
        return {P1: first, P2: second}

    def swap(
        self, kind: type[Element], split: Mapping[int, Element | int], bits: int
    ) -> tuple[Element | int, Element | int]:
        """From what `split` gives to the sum under a fresh mask, and the mask."""
        (sent1, pad1), (sent2, pad2) = self._cross(kind, split, bits)
        return sent1 + sent2, pad1 + pad2

    def deal(self, value: Element, bits: int) -> tuple[Element, Element]:
        """P1's and P2's additive shares of the dealer's value."""
        if (value, bits) not in self._dealt:
            share1 = self._pad(type(value), P1)
            self._dealt[value, bits] = share1, self.script.send(secret(value - share1), P0, P2, bits)
        shares: tuple[Element, Element] = self._dealt[value, bits]
        return shares

    def _cross(
        self, kind: type[Element], split: Mapping[int, Element | int], bits: int
    ) -> list[tuple[Element, Element]]:
        """P1 and P2 send each other their shares, padded. Gives each one's message and its pad."""
        pads = {P1: self._pad(kind, P1), P2: self._pad(kind, P2)}
        return [
            (self.script.send(secret(pads[sender] + split[sender]), sender, receiver, bits), pads[sender])
            for sender, receiver in ((P1, P2), (P2, P1))
        ]

    def _pad(self, kind: type[V], party: int) -> V:
        """A fresh value that the party shares with the dealers."""
        return self.script.random(kind, tuple(sorted((*self.dealers, party))))


def secret(value: V | int) -> V:
    assert not isinstance(value, int), "a value that depends on a share is never a constant"
    return value
