"""Which packing each layer gets, and what each message carries. Only public facts decide."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeAlias

from secinfer.backends.tabula.linear.coefficient import Coefficients
from secinfer.backends.tabula.linear.kernel_grouping import KernelGrouping
from secinfer.backends.tabula.linear.layout import Layer, Layout
from secinfer.backends.tabula.linear.row_encoding import RowEncoding
from secinfer.backends.tabula.linear.sizes import spans
from secinfer.crypto.homomorphic.scheme import WIDEST_PLAIN, Scheme
from secinfer.crypto.parameters import STATISTICAL_BITS
from secinfer.errors import PrecisionError
from secinfer.net.shaping import Network

Packing: TypeAlias = Literal["auto", "gala", "coefficient"]

_OPTIONS: dict[Packing, list[Callable[[Layer, int, int], Iterator[Layout]]]] = {
    "auto": [Coefficients.options, RowEncoding.options, KernelGrouping.options],
    "gala": [RowEncoding.options, KernelGrouping.options],
    "coefficient": [Coefficients.options],
}
PACKINGS = tuple(_OPTIONS)

_USUAL_NETWORK = Network(mbit=1000)  # so that bytes count for something where no network is given
_MESSAGE_WORDS = 1 << 19  # a request and its reply together, unless one job has more
_AMPLE_MEMORY = 1 << 30  # beyond this, a layout's memory counts before its time
CHECK_WORDS = 1
"""At the end of every message."""


class Job(NamedTuple):
    layer: int
    block: int
    rows: range
    request_words: int
    reply_words: int


@dataclass(frozen=True)
class Schedule:
    """The client sends its keys, and then one request for each bundle of jobs. The server replies to each."""

    layouts: tuple[Layout, ...]

    @staticmethod
    def of(
        layers: Sequence[Layer], samples: int, packing: Packing, network: Network | None = None
    ) -> "Schedule":
        if packing not in PACKINGS:
            raise ValueError(f"packing must be one of {', '.join(map(repr, PACKINGS))}, not {packing!r}.")
        if samples < 1:
            raise ValueError(f"There must be at least one sample, not {samples}.")
        # The margin depends on the coefficients returned, and those on the layouts: raise it until it holds.
        margin, returned = 0, samples * sum(layer.geometry.out_size for layer in layers)
        while margin < (needed := STATISTICAL_BITS + returned.bit_length()):
            margin = needed
            layouts = [
                _choose(layer, samples, margin, packing, network or _USUAL_NETWORK) for layer in layers
            ]
            returned = sum(layout.returned for layout in layouts)
        return Schedule(tuple(layouts))

    @cached_property
    def keys(self) -> dict[Scheme, list[int]]:
        """The rotations under each scheme. Layers with the same scheme share their keys."""
        steps: dict[Scheme, set[int]] = {}
        for layout in self.layouts:
            steps.setdefault(layout.reply.scheme, set()).update(layout.steps)
        return {scheme: sorted(steps[scheme]) for scheme in steps}

    @property
    def key_words(self) -> list[int]:
        return [scheme.key_words(len(steps)) for scheme, steps in self.keys.items()]

    @cached_property
    def bundles(self) -> list[list[Job]]:
        bundles: list[list[Job]] = []
        words = _MESSAGE_WORDS
        for at, layout in enumerate(self.layouts):
            grid, (request, reply) = layout.grid, layout.row_words()
            for block, rows in itertools.product(range(grid.blocks), spans(grid.rows, layout.rows_at_once)):
                words += len(rows) * (request + reply)
                if words > _MESSAGE_WORDS:
                    bundles.append([])
                    words = len(rows) * (request + reply)
                bundles[-1].append(Job(at, block, rows, len(rows) * request, len(rows) * reply))
        return bundles

    @cached_property
    def fingerprint(self) -> int:
        """Parties that chose differently would get wrong shares, so every checksum starts from this."""
        return zlib.crc32(repr(self.layouts).encode())

    def seconds(self) -> float:
        """Roughly both parties' work."""
        return sum(layout.seconds() for layout in self.layouts)

    def memory(self) -> int:
        """Roughly, at both parties."""
        grids = [layout.grid for layout in self.layouts]
        shares = max((grid.blocks * grid.rows * grid.outputs * grid.used for grid in grids), default=0)
        jobs = max((layout.memory() for layout in self.layouts), default=0)
        return 32 * (sum(self.key_words) + shares + _MESSAGE_WORDS) + jobs


@lru_cache(maxsize=1024)
def _cheapest(layer: Layer, samples: int, margin: int, packing: Packing, network: Network) -> Layout | None:
    def cost(layout: Layout) -> tuple[int, float]:
        return layout.memory() // _AMPLE_MEMORY, layout.seconds() + network.seconds(layout.traffic())

    layouts = (layout for options in _OPTIONS[packing] for layout in options(layer, samples, margin))
    return min((layout for layout in layouts if layout.encryption), key=cost, default=None)


def _choose(layer: Layer, samples: int, margin: int, packing: Packing, network: Network) -> Layout:
    layout = _cheapest(layer, samples, margin, packing, network) if 0 < layer.bits <= WIDEST_PLAIN else None
    if layout is None:
        raise PrecisionError(
            f"At {layer.where}, shares of {layer.bits} bits under weights of {layer.norm_bits} bits are too "
            f"wide for homomorphic encryption. Its plain modulus stops at {WIDEST_PLAIN} bits, and its noise "
            "must fit too. Raise tolerance, lower headroom, or use backend='trio'."
        )
    return layout
