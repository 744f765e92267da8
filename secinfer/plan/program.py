"""The integer program that every backend runs.

A step's value is a [samples, size] tensor of integers, and no step mixes samples. Steps name their
sources by position in `Plan.steps`, and come after them. The plan is public. It names the weights,
which are kept apart, and says no more about them than their shapes, their widths and those of the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from secinfer.ops.geometry import Geometry

Weights: TypeAlias = dict[str, Tensor]
"""The secret integer tensors that a plan names."""

LONGEST_INDEX = 12
"""The most bits that a `Lookup`'s source may have."""


@dataclass(frozen=True)
class ShortIndex:
    """A backend's wish that ReLUs look at few bits: `bits` of them, or the fewest that meet the tolerance."""

    bits: int | None = None
    keeps_value: bool = True  # only the sign comes from those bits; otherwise the value is cut to them


@dataclass(frozen=True, eq=False)
class Step:
    """Every element of the value is proven to fit `bits` bits: two's complement if `signed`."""

    sources: tuple[int, ...]
    size: int
    bits: int
    signed: bool
    where: str  # the module's path and the source line

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def signed_bits(self) -> int:
        return self.bits + (not self.signed)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {}


@dataclass(frozen=True, eq=False)
class Input(Step):
    """A value from the input's owner, who checks its range. Inputs come first in the plan."""


@dataclass(frozen=True, eq=False)
class Linear(Step):
    """A linear map by weights. Its source holds no product that has not been through a `Rescale`."""

    geometry: Geometry
    weight: str  # geometry.weight_shape
    bias: str | None  # [out_channels]
    norm_bits: int  # the magnitudes of one output's weights sum to less than 2^norm_bits
    weight_bits: int = 64  # every weight fits that many signed bits

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        bias = {self.bias: (self.geometry.out_channels,)} if self.bias else {}
        return {self.weight: self.geometry.weight_shape, **bias}


@dataclass(frozen=True, eq=False)
class Add(Step):
    """The sum of the sources, each times a public integer, plus a bias that repeats to fill `size`."""

    coefficients: tuple[int, ...]
    bias: str | None
    bias_size: int

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.bias: (self.bias_size,)} if self.bias else {}


@dataclass(frozen=True, eq=False)
class Gather(Step):
    """out[i] = sum over t of joined[index[t, i]], where `joined` is the sources end to end.

    This is every reshape, slice, pad, join and sum pool. An index of -1 reads zero.
    """

    index: Tensor  # int32 [terms, size]


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """y = floor((x + 2^(shift-1)) / 2^shift), checked against its range, then ReLU if `rectify`.

    The rounded x is proven to fit `width` signed bits. A y that does not fit `kept` signed bits sets its
    sample's range bit, and that sample's later values mean nothing.

    If `random`, a uniform number below 2^shift takes the place of 2^(shift-1), so the rounding is unbiased.
    With `blur`, the range check and the ReLU's sign look not at y but at y + v, for a uniform v in
    [-reach, reach), which `kept - blur` top bits are enough to tell. That sum is proven to fit as well. The
    result may then lie `reach` beyond its range, also below zero, and so is signed and has one more bit.
    """

    shift: int
    width: int
    rectify: bool
    random: bool = False
    blur: int = 0

    @property
    def kept(self) -> int:
        return self.bits - 1 if self.blur else self.bits + self.rectify

    @property
    def reach(self) -> int:
        return (1 << self.blur) >> 1

    @property
    def half(self) -> int:
        return (1 << self.shift) >> 1

    @property
    def checked(self) -> bool:
        """Whether y can leave its range at all."""
        return self.shift + self.kept < self.width


@dataclass(frozen=True, eq=False)
class NotNegative(Step):
    """1 where the source, which is signed, is at least zero, and 0 elsewhere."""


@dataclass(frozen=True, eq=False)
class Product(Step):
    """Two values of one size, multiplied element by element. Each is fit to be the source of a `Linear`."""


@dataclass(frozen=True, eq=False)
class MatrixProduct(Step):
    """[matrices, rows, depth] times [matrices, depth, columns]. Its sources are like a `Product`'s."""

    matrices: int
    rows: int
    depth: int
    columns: int


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """out[f, i] = table[f, x[i] - the source's `low`]: one or more public functions of the same value."""

    table: Tensor  # int64 [functions, 2^bits of the source]


@dataclass(frozen=True, eq=False)
class Max(Step):
    """out[i] = max over t of source[index[t, i]]. An index of -1 reads zero."""

    index: Tensor  # int32 [ways, size]


@dataclass(frozen=True, eq=False)
class Argmax(Step):
    """labels[t, i] for the t that wins `Max`; the smallest such label on a tie."""

    index: Tensor  # int32 [ways, size]
    labels: Tensor  # int32 [ways, size]


@dataclass(frozen=True, eq=False)
class Plan:
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(step for step in self.steps if isinstance(step, Input))

    @property
    def checked(self) -> bool:
        """Whether any sample's range bit can be set."""
        return any(isinstance(step, Rescale) and step.checked for step in self.steps)

    def peak_size(self) -> int:
        """The most elements that one step reads or writes for one sample."""
        reads = (step.index.numel() for step in self.steps if isinstance(step, Max | Argmax))
        return max([*reads, *(step.size for step in self.steps)])

    def last_uses(self) -> list[list[int]]:
        """For each step, the values that nothing needs once it has run."""
        last = {source: at for at, step in enumerate(self.steps) for source in step.sources}
        finished: list[list[int]] = [[] for _ in self.steps]
        for value, at in last.items():
            if value not in self.outputs:
                finished[at].append(value)
        return finished


@dataclass(frozen=True, eq=False)
class Result:
    """What a plan gives for a batch. A sample whose range bit is set has zeros for outputs."""

    outputs: list[Tensor]  # int64 [samples, size] each
    out_of_range: Tensor  # bool [samples]

    @staticmethod
    def join(results: Sequence["Result"]) -> "Result":
        """The pieces of a batch, end to end."""
        outputs = [torch.cat(parts) for parts in zip(*(result.outputs for result in results), strict=True)]
        return Result(outputs, torch.cat([result.out_of_range for result in results]))
