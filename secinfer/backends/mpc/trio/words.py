"""Trio's arithmetic shares, and the steps between them and its Boolean ones.

Each party keeps one tensor for a shared x:

    form     P0   P1       P2
    MASKED   l    x + l    x + l
    FACTOR   d    x + d    x - d
    SUM      e    u        v         where u + v = 2 (x + e)

Each party multiplies its own two FACTOR shares to get a SUM, since (x + d)(w + f) + (x - d)(w - f) is
2 (xw + df). P0 sees nothing that depends on a secret, so all that it sends is offline. Every message is
padded with a fresh value from a seed that its receiver lacks: see `_deal` and `_swap`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from secinfer.backends.mpc.formats import Form, Format
from secinfer.backends.mpc.script.values import BitLike, Script, Word
from secinfer.backends.mpc.trio.bits import P0, P1, P2, Bits, SharedBit, secret


@dataclass(frozen=True)
class Masked:
    """x = known - mask, where P1 and P2 hold the one and P0 the other."""

    known: Word
    mask: Word

    def __add__(self, other: "Masked | int") -> "Masked":
        if isinstance(other, int):
            return Masked(self.known + other, self.mask)
        return Masked(self.known + other.known, self.mask + other.mask)

    def __sub__(self, other: "Masked") -> "Masked":
        return Masked(self.known - other.known, self.mask - other.mask)

    def field(self, first: int, bits: int) -> "Masked":
        """Those bits of x, plus the borrow into them, modulo 2^bits."""
        return Masked(self.known.field(first, bits), self.mask.field(first, bits))


class Shares:
    """Writes one script. The methods are the primitives that `secinfer.backends.mpc.layers` builds on."""

    def __init__(self, word_bits: int, fan_in: int) -> None:
        self.script = Script({P0: 0, P1: 1, P2: 1}, word_bits)
        self._bits = Bits(self.script, fan_in)

    def argument(self, slot: int, form: Form, bits: int) -> Masked:
        """A shared argument, right modulo 2^bits."""
        script = self.script
        dealer = script.argument(slot, (P0,))
        if form is Form.MASKED:
            return Masked(script.argument(slot, (P1, P2)), dealer)
        # The two have the same parity, so halving one down and the other up halves their sum.
        u, v = script.argument(slot, (P1,)), script.argument(slot, (P2,))
        halves = self._swap(u.field(1, bits), (v + 1).field(1, bits), bits)
        return Masked(halves.known, halves.mask + dealer) if form is Form.SUM else halves

    def result(self, x: Masked, wanted: Format) -> None:
        words = {P0: x.mask, P1: x.known, P2: x.known}
        if wanted.form is Form.FACTOR:
            l1, l2 = self._deal(x.mask, wanted.bits)
            words = {P0: x.mask + l1 * -2, P1: x.known + l1 * -2, P2: x.known + l2 * -2}
        self.script.result(words, 8 * wanted.ring.itemsize)

    def operands(self, x: Masked, bits: int) -> tuple[list[SharedBit], list[SharedBit]]:
        """The bits of two numbers whose difference is x."""
        wire = self._bits.wire
        return [wire(bit, 0) for bit in x.known.bits(bits)], [wire(0, bit) for bit in x.mask.bits(bits)]

    def select(self, x: Masked, bits: int, *, keep: SharedBit | None, less: SharedBit | None) -> Masked:
        """keep * (x - less) modulo 2^bits, in one swap. Either bit may be absent."""
        # As numbers, a bit C ^ m is m + C (1 - 2m). So x - less is `known` plus products of one value that
        # P1 and P2 hold with one that P0 holds, minus `mask`.
        known, mask = x.known, x.mask
        products: list[tuple[Word, Word]] = []
        if less:
            c, m = _as_words(less)
            mask += m
            products.append((c, 2 * m - 1))
        if not keep:
            return self._sum_products(products, bits) + Masked(known, mask) if products else x
        b, m = _as_words(keep)
        sign = 1 - 2 * m
        products = [pair for p, q in products for pair in ((p, m * q), (b * p, sign * q))]
        products += [(known * (1 - 2 * b), m), (b, mask * (2 * m - 1))]
        return self._sum_products(products, bits) + Masked(known * b, mask * m)

    def widen(self, x: Masked, bits: int, wanted: int) -> Masked:
        """From modulo 2^bits to modulo 2^wanted, for x from 0 up to 2^(bits-1)."""
        # Such an x wrapped exactly if the mask's top bit is set and the masked value's is not.
        top = x.field(bits - 1, 1)
        wraps = self._sum_products([(1 - top.known, top.mask)], wanted - bits)
        return x.field(0, bits) + Masked(wraps.known * (1 << bits), wraps.mask * (1 << bits))

    def alarms(self, wires: Sequence[SharedBit]) -> None:
        """Return words at P1 and P2 that are equal exactly if all the wires are zero."""
        shares = [self._bits.share(wire.terms) for wire in wires]
        first, second = (self.script.join([secret(pair[side]) for pair in shares]) for side in (0, 1))
        self.script.result({P1: first, P2: second}, self.script.word_bits)

    def digest(self, slot: int, bits: int) -> list[SharedBit]:
        """The bits in which P1's and P2's digests of their alarms differ."""
        first, second = (self.script.argument(slot, (party,)).bits(bits) for party in (P1, P2))
        return [self._bits.wire(*self._bits.swap(a, b)) for a, b in zip(first, second, strict=True)]

    def number(self, bit: SharedBit) -> Masked:
        """The bit as a value modulo 2."""
        return Masked(*_as_words(bit))

    def _sum_products(self, products: Sequence[tuple[Word, Word]], bits: int) -> Masked:
        """The sum of the products, each of a word that P1 and P2 hold with one that P0 holds."""
        first: Word | int = 0
        second: Word | int = 0
        for known, dealers in products:
            share1, share2 = self._deal(dealers, bits)
            first, second = first + known * share1, second + known * share2
        return self._swap(first, second, bits)

    def _deal(self, word: Word, bits: int) -> tuple[Word, Word]:
        """P1's and P2's additive shares of P0's word."""
        share1 = self.script.random(Word, (P0, P1))
        return share1, self.script.send(word - share1, P0, P2, bits)

    def _swap(self, first: Word | int, second: Word | int, bits: int) -> Masked:
        """From P1's and P2's additive shares to a fresh mask."""
        script = self.script
        pad1, pad2 = script.random(Word, (P0, P1)), script.random(Word, (P0, P2))
        known = script.send(pad1 + first, P1, P2, bits) + script.send(pad2 + second, P2, P1, bits)
        return Masked(known.field(0, bits), pad1 + pad2)


def _as_words(bit: SharedBit) -> tuple[Word, Word]:
    opened: tuple[BitLike, BitLike] = bit.open()
    return secret(opened[0]).word(), secret(opened[1]).word()
