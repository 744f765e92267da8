"""Linear maps over a ring, on [samples, size] tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from secinfer.ops.geometry import Geometry
from secinfer.ops.library import fakes, kernels
from secinfer.ops.limbs import lay_out_for_gpu
from secinfer.ops.methods import PATCHES, choose_method
from secinfer.ops.panels import in_pairs, lay_out_for_cpu

_SHORT_ROW = 64  # torch adds shorter rows up to thirty times slower


def ring_for(bits: int) -> torch.dtype:
    """The smallest ring that holds that many bits."""
    return torch.int32 if bits <= 32 else torch.int64


def require_width(weight: Tensor, bits: int) -> None:
    if bits < 8 * weight.element_size():
        least, most = map(int, weight.aminmax())
        if max(most, ~least) >> bits - 1:
            raise ValueError(f"The weights do not fit {bits} signed bits.")


class Convolution:
    """A convolution or dense layer whose weights are laid out for the kernel. Its ring and device are theirs.

    Given `bits`, the result is right only modulo 2^bits, or exactly if it fits that many signed bits.
    `input_bits` and `weight_bits` declare that those fit so many signed bits, which may save work.
    """

    def __init__(
        self,
        geometry: Geometry,
        weight: Tensor,
        bias: Tensor | None,
        bits: int = 64,
        *,
        input_bits: int = 64,
        weight_bits: int = 64,
    ) -> None:
        require_width(weight, weight_bits)
        self.ring = self._input_type = weight.dtype
        self._kernel, self._rows = kernels.conv.default, geometry.out_height
        self._paired = 0  # the channels of a group, if they go two to a word
        self._spare = 0  # what the kernel gives past the end of each row
        self.arguments: list[object]  # the kernel's, after the input
        if weight.is_cuda:
            self.arguments = [lay_out_for_gpu(geometry, weight, weight_bits), bias, geometry.fields]
            return
        method = choose_method(geometry, weight.element_size(), bits, input_bits, weight_bits)
        seen, weights = lay_out_for_cpu(geometry, weight, method)
        if bias is not None and method.folded > 1:
            bias = bias.repeat(method.folded)
        self.arguments = [weights, bias, seen.fields]
        self._spare = (seen.out_size - geometry.out_size) // self._rows
        if method.narrow:
            self._kernel, self._input_type = kernels.narrow_conv.default, torch.int32
            self._paired = geometry.channels // seen.groups if self.ring == torch.int32 else 0
        if method.patch:
            self._kernel = kernels.winograd.default
            self.arguments += [PATCHES.index(method.patch), method.narrow]

    def __call__(self, x: Tensor) -> Tensor:
        if self._paired:
            x = in_pairs(x, self._paired)
        elif x.dtype is not self._input_type:
            x = x.to(self._input_type)
        y: Tensor = self._kernel(x, *self.arguments)
        if self._spare:
            y = y.unflatten(1, (self._rows, -1))[:, :, : -self._spare].contiguous().flatten(1)
        return y


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """[batch, rows, depth] times [batch, depth, columns], as a convolution with a group for each matrix."""
    batch, depth, columns = weight.shape
    if x.dim() != 3 or (len(x), x.shape[2]) != (batch, depth):
        raise ValueError(f"Cannot multiply matrices of shapes {list(x.shape)} and {list(weight.shape)}.")
    if x.shape[1] == columns == 1:  # a panel would be all but empty
        return (x * weight.mT).sum(2, keepdim=True, dtype=weight.dtype)
    layer = Convolution(Geometry.dense(1, batch * depth, batch * columns, groups=batch), weight.mT, None)
    return layer(x.transpose(0, 1).flatten(1).contiguous()).view(-1, batch, columns).transpose(0, 1)


def gather(sources: Sequence[Tensor], index: Tensor) -> Tensor:
    """out[:, i] = sum over t of joined[:, index[t, i]]. An index of -1 reads zero."""
    joined = sources[0] if len(sources) == 1 else torch.cat(list(sources), dim=1)
    moved: Tensor = kernels.gather.default(joined, index)
    return moved


def gather_terms(source: Tensor, index: Tensor) -> Tensor:
    """What `gather` would sum, as [samples, terms, size]."""
    return gather([source], index.view(1, -1)).view(len(source), *index.shape)


def combine(sources: Sequence[Tensor], coefficients: Sequence[int], bias: Tensor | None) -> Tensor:
    """The sum of the sources times the coefficients, plus a bias that repeats along each sample."""
    half = 1 << 8 * sources[0].element_size() - 1
    terms = [((c + half) % (2 * half) - half, x) for c, x in zip(coefficients, sources, strict=True)]
    (coefficient, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if coefficient != 1:
        total = total * coefficient
    for coefficient, source in rest:
        total = torch.add(total, source, alpha=coefficient)
    if bias is None:
        return total
    if 1 < len(bias) < _SHORT_ROW <= (rows := total.shape[1] // len(bias)):
        bias = bias.repeat(math.gcd(rows, _SHORT_ROW))
    return (total.reshape(-1, len(bias)) + bias).view(total.shape)


def rescale(
    x: Tensor,
    shift: int,
    ring: torch.dtype,
    out_of_range: Tensor,
    *,
    kept: int = 0,
    rectify: bool = False,
    blur: int = 0,
    rounding: Tensor | None = None,
    blurring: Tensor | None = None,
) -> Tensor:
    """The plan's `Rescale` in the clear, into that ring. Given `kept`, it sets rows' flags in `out_of_range`.

    `rounding` makes it random, and `blurring` goes with `blur`. Both are uniform words like `x`.
    """
    wide = ring == torch.int64
    y: Tensor = kernels.rescale.default(x, rounding, blurring, shift, kept, blur, rectify, wide, out_of_range)
    return y


@fakes("conv", "narrow_conv", "winograd")
def _conv(input: Tensor, weights: Tensor, bias: Tensor | None, geometry: list[int], *rest: object) -> Tensor:
    ring = input.dtype if weights.dtype == torch.int8 else weights.dtype  # a GPU's weights may be in limbs
    return input.new_empty(input.shape[0], geometry[3] * geometry[4] * geometry[5], dtype=ring)


@fakes("rescale")
def _rescale(input: Tensor, *rest: object) -> Tensor:
    *_, wide, _ = rest
    return torch.empty_like(input, dtype=torch.int64 if wide else torch.int32)


@fakes("gather")
def _gather(input: Tensor, index: Tensor) -> Tensor:
    return input.new_empty(input.shape[0], index.shape[1])
