"""Linear maps over a ring, on [samples, size] tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.ops.geometry import Geometry
from secinfer.ops.library import fakes, kernels
from secinfer.ops.limbs import lay_out_for_gpu

PANEL_BYTES = 64


def ring_for(bits: int) -> torch.dtype:
    """The smallest ring that holds that many bits."""
    return torch.int32 if bits <= 32 else torch.int64


def require_width(weight: Tensor, bits: int) -> None:
    word_bits = 8 * weight.element_size()
    if bits < word_bits and ((weight >> bits - 1) != (weight >> word_bits - 1)).any():
        raise ValueError(f"The weights do not fit {bits} signed bits.")


class Convolution:
    """A convolution or dense layer whose weights are laid out for the kernel. Its ring and device are theirs.

    Given `bits`, the result is right only modulo 2^bits, or exactly if it fits that many signed bits.
    `weight_bits` declares that the weights fit that many signed bits, which saves a GPU work.
    """

    def __init__(
        self,
        geometry: Geometry,
        weight: Tensor,
        bias: Tensor | None,
        bits: int = 64,
        *,
        weight_bits: int = 64,
    ) -> None:
        g, word_bits = geometry, 8 * weight.element_size()
        require_width(weight, weight_bits)
        self.ring = weight.dtype
        self.bias = bias
        self.fields = [g.height, g.width, g.channels, g.out_height, g.out_width, g.out_channels]
        self.fields += [*g.kernel, *g.stride, *g.padding, *g.dilation, g.groups]
        self.kernel = kernels.conv.default
        if weight.is_cuda:
            self.weights = lay_out_for_gpu(g, weight, weight_bits)
        elif suits_winograd(g) and bits + 2 <= word_bits:
            self.kernel, self.weights = kernels.winograd.default, _panels(_winograd_points(weight))
        else:
            groups = 1 if g.groups == g.channels == g.out_channels else g.groups
            self.weights = _panels(weight.reshape(groups, g.out_channels // groups, -1))

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self.kernel(x.to(self.ring), self.weights, self.bias, self.fields)
        return y


def _panels(rows: Tensor) -> Tensor:
    """From [groups, outputs, depth] to the CPU's layout, which csrc/jobs.h describes."""
    panel = PANEL_BYTES // rows.element_size()
    if missing := -rows.shape[1] % panel:
        rows = F.pad(rows, (0, 0, 0, missing))
    return rows.reshape(len(rows), -1, panel, rows.shape[2]).transpose(2, 3).contiguous()


def suits_winograd(g: Geometry) -> bool:
    """With fewer channels its transforms eat the gain, and on smaller images its larger weights do."""
    plain = g.kernel == (3, 3) and g.stride == g.dilation == (1, 1) and g.groups == 1
    return plain and min(g.channels, g.out_channels) >= 32 and min(g.out_height, g.out_width) >= 8


def _winograd_points(weight: Tensor) -> Tensor:
    """[16, out_channels, channels]: the kernel's transform, doubled along each axis."""
    points = weight.permute(1, 2, 0, 3)
    for axis in (0, 1):
        a, b, c = points.unbind(axis)
        points = torch.stack([2 * a, a + b + c, a - b + c, 2 * c], axis)
    return points.flatten(0, 1)


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """[batch, rows, depth] times [batch, depth, columns], as a convolution with a group for each matrix."""
    batch, depth, columns = weight.shape
    if x.dim() != 3 or (len(x), x.shape[2]) != (batch, depth):
        raise ValueError(f"Cannot multiply matrices of shapes {list(x.shape)} and {list(weight.shape)}.")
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
    return total if bias is None else (total.unflatten(1, (-1, len(bias))) + bias).flatten(1)


@fakes("conv", "winograd")
def _conv(input: Tensor, weights: Tensor, bias: Tensor | None, geometry: list[int]) -> Tensor:
    return input.new_empty(input.shape[0], geometry[3] * geometry[4] * geometry[5])


@fakes("gather")
def _gather(input: Tensor, index: Tensor) -> Tensor:
    return input.new_empty(input.shape[0], index.shape[1])
