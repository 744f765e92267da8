"""A secret integer inside a gadget, which gives its bits or its residue modulo any prime when asked."""

from collections.abc import Sequence
from functools import cached_property

from secinfer.backends.garbled.residues.program import Residue, Tracer
from secinfer.backends.garbled.residues.radix import MixedRadix, Residues


def compose(tracer: Tracer, bits: Sequence[Residue], signed: bool, primes: Sequence[int]) -> list[Residue]:
    """ABLE's bit composition, in one ciphertext for each bit and odd prime."""
    totals = [tracer.constant(0, p) for p in primes]
    for i, bit in enumerate(bits):
        weight = -(1 << i) if signed and i == len(bits) - 1 else 1 << i
        totals = [total + bit.to(total.modulus) * weight for total in totals]
    return totals


def quotient(x: Residues, low: Sequence[Residue]) -> list[Residue]:
    """x over the power of two whose remainder's bits are `low`, in one step, as in ReDASH."""
    remainder = compose(x[0].tracer, low, False, [residue.modulus for residue in x])
    return [(a - b) * pow(2, -len(low), a.modulus) for a, b in zip(x, remainder, strict=True)]


class Value:
    """Known by its residues and its lowest bits, which together must determine it."""

    def __init__(
        self, tracer: Tracer, width: int, signed: bool, residues: Residues = (), low: Sequence[Residue] = ()
    ) -> None:
        self._tracer, self._width, self._signed = tracer, width, signed
        self._known, self._low = residues, low

    @cached_property
    def bits(self) -> list[Residue]:
        """ABLE's bit decomposition. The sum goes through mixed-radix digits, so it needs no reduction."""
        high = self._width - len(self._low)
        if high <= 0:
            return list(self._low[: self._width])
        offset = self._signed << high - 1
        *lower, top = MixedRadix.of(quotient(self._known, self._low), offset).bits(high)
        return [*self._low, *lower, ~top if self._signed else top]

    def residues(self, primes: Sequence[int], *, from_bits: bool) -> list[Residue]:
        """Those that are not known come from the bits, which is cheaper if they are wanted anyway."""
        missing = [p for p in primes if p not in (residue.modulus for residue in self._known)]
        if from_bits or self._low:
            extended = compose(self._tracer, self.bits, self._signed, missing)
        else:
            digits = MixedRadix.of(self._known, self._signed << self._width - 1)
            extended = [digits.residue(p) for p in missing]
        return [residue for residue in (*self._known, *extended) if residue.modulus in primes]
