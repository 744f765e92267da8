"""Boolean shares, as wires for `secinfer.circuits`.

A shared bit is X ^ l, where P1 and P2 know X and the dealer knows l. Any function of such bits is a
polynomial in the dealer's bits, whose coefficients P1 and P2 can compute. Once the dealer has shared each
monomial, they hold XOR shares of the result, and one swap masks it afresh. For one AND that is Trio's
gate: a bit from the dealer, and a bit each way. Keeping the polynomial a little longer evaluates several
gates in one round, as the multi-input gates of ABY2.0 do.
"""

from dataclasses import dataclass, replace

from secinfer.backends.mpc.primitives import Primitives
from secinfer.backends.mpc.script.values import Bit, BitLike
from secinfer.circuits.subtract import PrefixSubtractor


class Bits:
    """The shared bits of one script. A product may depend on `fan_in` of the dealer's bits."""

    def __init__(self, primitives: Primitives, fan_in: int) -> None:
        self.primitives = primitives
        self.fan_in = fan_in
        # A monomial is a set of the dealer's bits, written as a bit mask.
        self._variables: dict[Bit, int] = {}
        self._products: dict[int, BitLike] = {0: 1}

    def wire(self, known: BitLike, mask: BitLike) -> "SharedBit":
        """known ^ mask, where P1 and P2 hold the one and the dealer the other."""
        if isinstance(mask, int):
            return SharedBit(self, {0: known ^ mask})
        monomial = self._variables.setdefault(mask, 1 << len(self._variables))
        self._products[monomial] = mask
        return SharedBit(self, {0: known, monomial: 1})

    def product(self, monomial: int) -> BitLike:
        if monomial not in self._products:
            lowest = monomial & -monomial
            self._products[monomial] = self.product(lowest) & self.product(monomial ^ lowest)
        return self._products[monomial]

    def factors(self, terms: dict[int, BitLike]) -> list[tuple[BitLike, BitLike]]:
        """A polynomial, as the primitives take it."""
        return [(coefficient, self.product(monomial)) for monomial, coefficient in terms.items()]


@dataclass(eq=False)
class SharedBit:
    bits: Bits
    terms: dict[int, BitLike]  # each monomial's coefficient

    def __xor__(self, other: "SharedBit") -> "SharedBit":
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            _add_term(terms, monomial, coefficient)
        return SharedBit(self.bits, terms)

    def __invert__(self) -> "SharedBit":
        return self ^ SharedBit(self.bits, {0: 1})

    def __and__(self, other: "SharedBit") -> "SharedBit":
        for operand in sorted((self, other), key=lambda wire: -wire._variables().bit_count()):
            if (self._variables() | other._variables()).bit_count() > self.bits.fan_in:
                operand.open()
        return self.times(other)

    def times(self, other: "SharedBit") -> "SharedBit":
        """The AND in no round, however many of the dealer's bits it then depends on."""
        terms: dict[int, BitLike] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                _add_term(terms, left | right, a & b)
        return SharedBit(self.bits, terms)

    def open(self) -> tuple[BitLike, BitLike]:
        """Become X ^ l again, and return the two."""
        known: BitLike = self.terms.get(0, 0)
        mask: BitLike = 0
        mixed: dict[int, BitLike] = {}
        for monomial, coefficient in self.terms.items():
            if monomial and isinstance(coefficient, Bit):
                mixed[monomial] = coefficient
            elif monomial:
                mask ^= self.bits.product(monomial)  # the dealer knows this term, so nobody sends it
        if mixed:
            known, pad = self.bits.primitives.sum_products(Bit, self.bits.factors({0: known, **mixed}), 1)
            mask ^= pad
        self.terms = self.bits.wire(known, mask).terms
        return known, mask

    def _variables(self) -> int:
        variables = 0
        for monomial in self.terms:
            variables |= monomial
        return variables


class BlockSubtractor(PrefixSubtractor[SharedBit]):
    """A tree that joins four blocks in each round: bits, then blocks of 4, then blocks of 16."""

    def _make_borrow(self, low: int, high: int) -> SharedBit:
        size = 1 << ((high - low - 1).bit_length() - 1 & ~1)  # the largest power of 4 that leaves a rest
        if size == 1:
            return super()._make_borrow(low, high)
        borrow = self.borrow(low + size, low)
        borrow.open()
        for start in range(low + size, high, size):
            end = min(start + size, high)
            generates, passes_on = self.borrow(end, start), self._passes_on(start, end)
            if end - start < size:  # it may also be a factor of the whole block's, which must not wait for it
                passes_on = replace(passes_on)
            passes_on.open()
            if end < high:  # the top block's is only added, so it can wait
                generates.open()
            borrow = generates ^ passes_on.times(borrow)
        return borrow


def _add_term(terms: dict[int, BitLike], monomial: int, coefficient: BitLike) -> None:
    terms[monomial] = terms.get(monomial, 0) ^ coefficient
    if terms[monomial] == 0:
        del terms[monomial]
