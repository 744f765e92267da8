"""The primes that a value is held modulo, and ABLE's choice of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, combinations
from operator import index, mul

from secinfer.backends.garbled.residues.moduli import PRIMES, label_digits

WIDEST = 127


@dataclass(frozen=True, init=False)
class Base:
    """A value's labels are one uint8 tensor [digits, elements], which stacks those of each prime."""

    primes: tuple[int, ...]  # ascending

    def __init__(self, primes: Iterable[int] = ()) -> None:
        moduli = tuple(sorted(map(index, primes)))
        _check(moduli)
        object.__setattr__(self, "primes", moduli)

    def __or__(self, other: "Base") -> "Base":
        return Base({*self.primes, *other.primes})

    @cached_property
    def product(self) -> int:
        return math.prod(self.primes)

    @cached_property
    def digits(self) -> int:
        return sum(map(label_digits, self.primes))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Each prime's rows of the tensor."""
        ends = accumulate(map(label_digits, self.primes))
        return {p: slice(end - label_digits(p), end) for p, end in zip(self.primes, ends, strict=True)}

    def require(self, bits: int, low: int = 0) -> None:
        """Refuse a base that, with the modulus 2^low, cannot tell apart all values of that many bits."""
        moduli = [1 << low] * bool(low) + list(self.primes)
        if 0 < low < bits and 2 in self.primes:
            raise ValueError(f"The moduli {moduli} are not coprime: {1 << low} and 2 share the factor 2.")
        if self.product << low < 1 << bits:
            raise ValueError(
                f"The base {moduli} is too small: it holds {self.product << low} values, and the proven "
                f"range of {bits} bits has {1 << bits}. Add primes, as in {list(base_for(bits, low).primes)}."
            )


def _check(moduli: Sequence[int]) -> None:
    if outside := [m for m in moduli if not 2 <= m <= PRIMES[-1]]:
        raise ValueError(f"A modulus must be from 2 to {PRIMES[-1]}, to fit an int8 digit, not {outside[0]}.")
    for a, b in combinations(moduli, 2):
        if (factor := math.gcd(a, b)) > 1:
            raise ValueError(
                f"The moduli {list(moduli)} are not coprime: {a} and {b} share the factor {factor}."
            )
    for m in moduli:
        if m not in PRIMES:
            factor = next(p for p in PRIMES if m % p == 0)
            raise ValueError(
                f"The modulus {m} is unsafe: it is not prime, so {m // factor} times the offset is only a "
                f"label modulo {factor}, short enough to guess. Use primes."
            )


def first_primes(count: int) -> Base:
    """Dash's base: its product is the paper's P_count."""
    return Base(PRIMES[:count])


@cache
def base_for(bits: int, low: int = 0) -> Base:
    """The primes with the least sum that hold that many bits, together with the modulus 2^low."""
    if bits > WIDEST:
        raise ValueError(f"Residues hold at most {WIDEST} bits, not {bits}.")
    return Base(_select(1 << bits - low, PRIMES[bool(low) :]) if bits > low else ())


def _select(size: int, primes: Sequence[int]) -> Sequence[int]:
    """ABLE's Algorithm 1: drop the dearest set of the first primes that can go, then try larger ones."""
    first = primes[: 1 + sum(product < size for product in accumulate(primes, mul))]
    spare = math.prod(first) // size
    longest = sum(product <= spare for product in accumulate(first, mul))
    sets = (chosen for length in range(longest + 1) for chosen in combinations(first, length))
    dropped = max((chosen for chosen in sets if math.prod(chosen) <= spare), key=sum)
    best = [p for p in first if p not in dropped]
    # The paper tries only shorter bases here, which would miss the least sum at 38 bits.
    for length in range(len(best), 0, -1):
        best = min([best, *_cheaper(size, primes, length, sum(best) - 1)], key=sum)
    return best


def _cheaper(size: int, primes: Sequence[int], length: int, budget: int) -> Iterator[list[int]]:
    """Every set of that many of the primes whose product reaches `size` within the budget for their sum."""
    if length == 0:
        yield from [[]] * (size == 1)
    elif budget**length >= size * length**length:  # the arithmetic mean bounds the geometric one
        for at in range(length - 1, len(primes)):
            if primes[at] + sum(primes[: length - 1]) > budget:
                return
            if math.prod(primes[at + 1 - length : at + 1]) >= size:
                rest = _cheaper(-(-size // primes[at]), primes[:at], length - 1, budget - primes[at])
                yield from ([*smaller, primes[at]] for smaller in rest)
