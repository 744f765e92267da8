"""Approximates a function of an integer by straight pieces.

Knots stand in a few runs, each evenly spaced by a power of two, so that shifts and clamps find the knot
nearest to a value. Each knot has a line, which serves every value that can round to it. The first and the
last also serve the tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from secinfer.quant.proof import Interval

Array: TypeAlias = NDArray[Any]

Goal: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""For int64 arguments: the function's values, and how far a line may miss each."""

_EXHAUSTIVE_BITS = 16  # a wider domain is tested on that many points, and 64 more for each power of two
_ALONG_A_PIECE = np.linspace(0, 1, 17) ** 1.07  # uneven, so that no period hides between them
_RUN_LENGTHS = (255, 63, 15)
_MOST_RUNS = 48
_ENTRIES_PER_RUN = 128  # a run's two rescales cost about as much as that many table entries
_ATTEMPTS = 8
_MOST_FRACTION = 48

# Shares of the allowed error. Rounding the lines takes the rest, and a tail holds a great many values.
_PIECE_SHARE, _TAIL_SHARE = 0.75, 0.2


class Run(NamedTuple):
    """Knots at `start`, and at `steps` more places 2^shift apart."""

    start: int
    shift: int
    steps: int

    @property
    def end(self) -> int:
        return self.start + (self.steps << self.shift)


class Line(NamedTuple):
    """slope * x + intercept, for x from `low` to `high`."""

    low: int
    high: int
    slope: int
    intercept: int


@dataclass(frozen=True)
class Pieces:
    runs: list[Run]
    lines: list[Line]  # one for each knot
    fraction: int  # the lines' values have this many more bits than the goal's


class Fitter:
    """Level pieces are one run, with no slopes and no fraction, so they may miss by 1/2 more."""

    def __init__(self, goal: Goal, domain: Interval, rounds_at_random: bool, *, level: bool) -> None:
        self._goal, self._domain, self._at_random, self._level = goal, domain, rounds_at_random, level
        self._suspects = np.zeros(1, np.int64)  # where an earlier attempt went wrong

    def fit(self, most_knots: int) -> Pieces | None:
        """The cheapest pieces found that meet the goal on all test points."""
        points = _test_points(self._domain)
        for _ in range(_ATTEMPTS):
            runs = self._cheapest_runs(most_knots)
            if not runs or not (pieces := self._rounded(runs)):
                return None
            missed = self._missed(pieces, points)
            if not len(missed):
                return pieces
            self._suspects = np.union1d(self._suspects, missed[:: 1 + len(missed) // 16])
        return None

    def _cheapest_runs(self, most_knots: int) -> list[Run] | None:
        low, high = self._domain
        first, last = self._tail(low, high), self._tail(high, low)
        # A short tail is not worth the clamp that it needs.
        short = (last - first) // 8
        tails = low if first - low < short else first, high if high - last < short else last
        if self._level:
            return self._runs(*tails, most_knots - 1, most_knots, _ENTRIES_PER_RUN + most_knots)
        best = None
        for length in _RUN_LENGTHS:
            # Shorter runs follow a changing bend more closely, but there are more of them.
            budget = _cost(best) - 1 if best else _MOST_RUNS * _ENTRIES_PER_RUN + most_knots
            if runs := self._runs(*tails, length, most_knots, budget):
                best = runs
            if best and len(best) == 1:
                break
        return best

    def _tail(self, outer: int, limit: int) -> int:
        """How far from one end of the domain a single line reaches."""
        reached = outer
        while abs(limit - reached) > 1:
            middle = (reached + limit) // 2
            if self._fits(np.array([min(outer, middle)]), np.array([max(outer, middle)]), _TAIL_SHARE)[0]:
                reached = middle
            else:
                limit = middle
        return reached

    def _runs(self, first: int, last: int, length: int, most_knots: int, budget: int) -> list[Run] | None:
        """From the left, each time the run that gets furthest. Up to `first` and from `last` are tails."""
        runs: list[Run] = []
        while _cost(runs) <= budget and knots(runs) <= most_knots:
            if runs and self._is_last(runs[-1], last):
                return runs
            if runs and self._level:
                break
            best = None
            for shift in reversed(range(self._domain.width(True))):
                if best and best.end - best.start >= length << shift:
                    break
                run = self._longest(runs[-1] if runs else None, first, last, shift, length)
                if run.steps and self._is_last(run, last):
                    best = run
                    break
                if run.steps and (not best or run.end > best.end):
                    best = run
            if not best:
                return None
            if runs and runs[-1].shift == best.shift:
                best = Run(runs[-1].start, best.shift, runs.pop().steps + best.steps)
            runs.append(best)
        return None

    def _is_last(self, run: Run, last: int) -> bool:
        return run.end >= min(last + self._reach(run.shift)[0], self._domain.high)

    def _longest(self, before: Run | None, first: int, last: int, shift: int, length: int) -> Run:
        below, above = self._reach(shift)
        start = before.end if before else first - above
        steps = min(length, max(1, -(start - min(last + below, self._domain.high) >> shift)))
        places = start + (np.arange(steps + 1) << shift)
        lows = places - below
        lows[0] = start - self._reach(before.shift)[0] if before else self._domain.low
        # A run may end at a knot that suits only its own side, since the next run can be as fine as needed.
        ends = np.concatenate([lows[:-1], lows[1:]]), np.concatenate([places[:-1] + above, places[1:]])
        leaves, arrives = self._fits(*ends, _PIECE_SHARE).reshape(2, -1)
        return Run(start, shift, int(np.cumprod(leaves & arrives).sum()))

    def _reach(self, shift: int) -> tuple[int, int]:
        """How far below and above a knot are the values that can round to it."""
        step = 1 << shift
        return (step - 1, step - 1) if self._at_random else (step >> 1, step - 1 >> 1)

    def _sampled(self, lows: Array, highs: Array) -> tuple[Array, Array, Array, Array]:
        """For points along each piece: their distance from its start and their goal. Then its chord."""
        lows, highs = (ends.clip(*self._domain)[:, None] for ends in (lows, highs))
        along = np.rint((highs - lows) * _ALONG_A_PIECE).astype(np.int64)
        offsets = np.concatenate([self._suspects.clip(lows, highs) - lows, along], 1)
        values, allowed = self._goal(lows + offsets)
        chords = (values[:, -1:] - values[:, -along.shape[1], None]) / np.maximum(highs - lows, 1)
        return offsets, values, allowed, chords * (not self._level)

    def _fits(self, lows: Array, highs: Array, share: float) -> Array:
        offsets, values, allowed, slopes = self._sampled(lows, highs)
        least, most = _room(values - slopes * offsets, allowed * share)
        fits: Array = least <= most
        return fits

    def _rounded(self, runs: list[Run]) -> Pieces | None:
        """Each knot's line in whole numbers, with as few bits of fraction as will do."""
        starts = [self._domain.low]
        ends: list[int] = []
        for run in runs:
            below, above = self._reach(run.shift)
            ends += range(run.start + above, run.end + above, 1 << run.shift)
            starts += range(run.start + (1 << run.shift) - below, run.end + 1, 1 << run.shift)
        lows, highs = (np.array(x).clip(*self._domain) for x in (starts, [*ends, self._domain.high]))
        offsets, values, allowed, chords = self._sampled(lows, highs)
        for fraction in range(_MOST_FRACTION):
            scale = 2.0**fraction
            slopes = np.rint(chords * scale)
            residues = values * scale - slopes * offsets
            least, most = _room(residues, allowed * scale * 0.95 + self._level / 2)
            least, most = np.ceil(least), np.floor(most)
            if (least <= most).all():
                # The mean leaves no bias, which matters where many results are summed.
                heights = np.rint(residues[:, -len(_ALONG_A_PIECE) :].mean(1)).clip(least, most)
                lines = [
                    Line(int(low), int(high), int(slope), int(height) - int(slope) * int(low))
                    for low, high, slope, height in zip(lows, highs, slopes[:, 0], heights, strict=True)
                ]
                return Pieces(runs, lines, fraction)
            if self._level:
                break
        return None

    def _missed(self, pieces: Pieces, points: Array) -> Array:
        """The points at which some line that serves them misses the goal."""
        lows, highs = np.array([line[:2] for line in pieces.lines]).T
        slopes = np.array([float(line.slope) for line in pieces.lines])
        heights = np.array([float(line.slope * line.low + line.intercept) for line in pieces.lines])
        values, allowed = self._goal(points)
        missed = np.zeros(len(points), bool)
        for knot in (np.searchsorted(highs, points), np.searchsorted(lows, points, "right") - 1):
            reached = (heights[knot] + slopes[knot] * (points - lows[knot])) / 2.0**pieces.fraction
            missed |= abs(reached - values) > allowed + self._level / 2
        return points[missed]


def knots(runs: list[Run]) -> int:
    return 1 + sum(run.steps for run in runs)


def _cost(runs: list[Run]) -> int:
    return len(runs) * _ENTRIES_PER_RUN + (1 << (knots(runs) - 1).bit_length())


def _room(residues: Array, allowed: Array) -> tuple[Array, Array]:
    """The least and the greatest height at which each piece's line is near enough to all its points."""
    return (residues - allowed).max(1), (residues + allowed).min(1)


def _test_points(domain: Interval) -> Array:
    bits = (domain.high - domain.low).bit_length()
    if bits <= _EXHAUSTIVE_BITS:
        return np.arange(domain.low, domain.high + 1)
    near_zero = np.geomspace(1, 2.0**bits, 64 * bits)
    points = np.concatenate([np.linspace(*domain, 1 << _EXHAUSTIVE_BITS), -near_zero, [0], near_zero])
    return np.sort(points.astype(np.int64).clip(*domain))
