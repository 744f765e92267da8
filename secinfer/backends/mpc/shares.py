"""What layers are written in: arithmetic shares, and the steps between them and Boolean ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from secinfer.backends.mpc.bits import Bits, SharedBit
from secinfer.backends.mpc.formats import KNOWERS, Form, Format
from secinfer.backends.mpc.primitives import Primitives, secret
from secinfer.backends.mpc.script.values import Bit, Word


@dataclass(frozen=True)
class Masked:
    """x = known - mask, where P1 and P2 hold the one and the dealer the other."""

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
    """Writes one script, on any protocol's primitives."""

    def __init__(self, primitives: Primitives, fan_in: int) -> None:
        self.script = primitives.script
        self._primitives = primitives
        self._bits = Bits(primitives, fan_in)

    def argument(self, slot: int, form: Form, bits: int) -> Masked:
        """A shared argument, right modulo 2^bits."""
        script, primitives = self.script, self._primitives
        if form is Form.MASKED:
            return Masked(script.argument(slot, KNOWERS), script.argument(slot, primitives.dealers))
        words = {party: script.argument(slot, (party,)) for party in script.start}
        return Masked(*primitives.open(words, form, bits))

    def result(self, x: Masked, wanted: Format) -> None:
        if wanted.form is Form.FACTOR:
            words = self._primitives.factor(x.known, x.mask, wanted.bits)
        else:
            words = {party: x.known if party in KNOWERS else x.mask for party in self.script.start}
        self.script.result(words, 8 * wanted.ring.itemsize)

    def stir(self, x: Masked) -> Masked:
        """The same value under a mask that is uniform by itself. It hides no more than before."""
        common = self.script.random(Word, tuple(self.script.start))
        return x + Masked(common, common)

    def operands(self, x: Masked, bits: int) -> tuple[list[SharedBit], list[SharedBit]]:
        """The bits of two numbers whose difference is x."""
        wire = self._bits.wire
        return [wire(bit, 0) for bit in x.known.bits(bits)], [wire(0, bit) for bit in x.mask.bits(bits)]

    def select(self, x: Masked, bits: int, *, keep: SharedBit | None, less: SharedBit | None) -> Masked:
        """keep * (x - less) modulo 2^bits, in one swap. Either bit may be absent."""
        # As numbers, a bit C ^ m is m + C (1 - 2m). So x - less is `known` plus products of one value that
        # P1 and P2 hold with one of the dealer's, minus `mask`.
        known, mask = x.known, x.mask
        products: list[tuple[Word, Word]] = []
        if less:
            c, m = _as_words(less)
            mask += m
            products.append((c, 2 * m - 1))
        if not keep:
            return self.sum_products(products, bits) + Masked(known, mask) if products else x
        b, m = _as_words(keep)
        sign = 1 - 2 * m
        products = [pair for p, q in products for pair in ((p, m * q), (b * p, sign * q))]
        products += [(known * (1 - 2 * b), m), (b, mask * (2 * m - 1))]
        return self.sum_products(products, bits) + Masked(known * b, mask * m)

    def widen(self, x: Masked, bits: int, wanted: int) -> Masked:
        """From modulo 2^bits to modulo 2^wanted, for x from 0 up to 2^(bits-1)."""
        # Such an x wrapped exactly if the mask's top bit is set and the masked value's is not.
        top = x.field(bits - 1, 1)
        wraps = self.sum_products([(1 - top.known, top.mask)], wanted - bits)
        return x.field(0, bits) + Masked(wraps.known * (1 << bits), wraps.mask * (1 << bits))

    def alarms(self, wires: Sequence[SharedBit]) -> None:
        """Return words that hold the wires, split as `Primitives.split` splits them."""
        splits = [self._primitives.split(Bit, self._bits.factors(wire.terms), 1) for wire in wires]
        words = {party: self.script.join([secret(split[party]) for split in splits]) for party in splits[0]}
        self.script.result(words, self.script.word_bits)

    def digest(self, slot: int, bits: int) -> list[SharedBit]:
        """The bits of the digest of the alarms, from each party's digest of its own words."""
        planes = {party: self.script.argument(slot, (party,)).bits(bits) for party in self.script.start}
        return [
            self._bits.wire(*self._primitives.swap(Bit, {party: planes[party][at] for party in planes}, 1))
            for at in range(bits)
        ]

    def number(self, bit: SharedBit) -> Masked:
        """The bit as a value modulo 2."""
        return Masked(*_as_words(bit))

    def compose(self, wires: Sequence[SharedBit], bits: int) -> Masked:
        """The number with those bits, lowest first, modulo 2^bits."""
        # A bit C ^ m is C + m - 2Cm. The higher its place, the fewer bits of that product matter.
        known = self.script.random(Word, tuple(self.script.start))  # a start that needs no message
        mask, products = known, []
        for place, wire in enumerate(wires[:bits]):
            c, m = (bit if isinstance(bit, int) else bit.word() for bit in wire.open())
            known, mask = known + c * (1 << place), mask - m * (1 << place)
            if not isinstance(m, int) and place + 1 < bits:
                products.append((self._primitives.split(Word, [(c, m)], bits - place - 1), -2 << place))
        if products:
            split = {p: sum(shares[p] * factor for shares, factor in products) for p in products[0][0]}
            crossed, pad = self._primitives.swap(Word, split, bits)
            known, mask = known + crossed, mask + pad
        return Masked(known.field(0, bits), mask)

    def sum_products(self, products: Sequence[tuple[Word, Word]], bits: int) -> Masked:
        """The sum of the products, each of a word that P1 and P2 hold with one of the dealer's."""
        known, mask = self._primitives.sum_products(Word, products, bits)
        return Masked(secret(known).field(0, bits), secret(mask))


def _as_words(bit: SharedBit) -> tuple[Word, Word]:
    known, mask = bit.open()
    return secret(known).word(), secret(mask).word()
