"""Division of one secret integer by another."""

from collections.abc import Sequence

from secinfer.circuits.arithmetic import Integer, add_or_subtract, ripple
from secinfer.circuits.wire import W


def divide(a: Integer[W], b: Integer[W]) -> tuple[Integer[W], Integer[W]]:
    """The quotient rounded down, and the remainder, as Python's `divmod` gives them. b must not be zero."""
    zero, flip = a.zero, b.sign
    if b.signed:  # a / b is -a / -b
        a = Integer(_negated_if(flip, a.resized(len(a.bits) + 1)), signed=True)
    divisor = _negated_if(flip, b.bits)
    # For a negative a, the quotient is ~(~a / b), and the remainder is b + ~(~a % b).
    negative = a.sign
    magnitude = [bit ^ negative for bit in a.bits[: max(1, len(a.bits) - a.signed)]]
    quotient, rest = _divide_unsigned(magnitude, divisor)
    rest = ripple([bit ^ negative for bit in rest], [bit & negative for bit in divisor], zero)
    return (
        Integer([*(bit ^ negative for bit in quotient), *[negative] * a.signed], a.signed),
        Integer(_negated_if(flip, rest), b.signed),
    )


def _divide_unsigned(a: Sequence[W], b: Sequence[W]) -> tuple[list[W], list[W]]:
    """Without restoring: a remainder that has gone negative gets b added in the next step, not subtracted."""
    zero = a[0] ^ a[0]
    rest, fits, quotient = [zero] * (len(b) + 1), ~zero, []
    for bit in reversed(a):
        rest = add_or_subtract([bit, *rest[:-1]], [*b, zero], fits)
        quotient.append(fits := ~rest[-1])
    return quotient[::-1], ripple(rest[:-1], [bit & rest[-1] for bit in b], zero)


def _negated_if(minus: W, bits: Sequence[W]) -> list[W]:
    return add_or_subtract([minus ^ minus] * len(bits), bits, minus)
