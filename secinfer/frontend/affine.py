"""Sums, products and convolutions that involve weights.

Weights are secret, so every choice here looks at their shapes and never at their values. Biases and
scales become nodes of their own, which `fold` merges into their neighbours.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.builder import Builder, Operand, Refusal, View, row_major
from secinfer.frontend.graph import Add, Linear, Product
from secinfer.frontend.windows import Sliding
from secinfer.ops.geometry import Geometry

_TWO_SECRETS = "a matrix product of two values that both depend on the input is not supported"


def weight_of(operand: Operand) -> Tensor:
    """The operand, which must not depend on the input, in float64."""
    if isinstance(operand, View):
        raise Refusal(_TWO_SECRETS)
    return torch.as_tensor(operand, dtype=torch.float64)


def as_view(builder: Builder, operand: View | Tensor) -> View:
    """The operand as elements of the graph. A constant is a weight, so it enters as a bias."""
    if isinstance(operand, View):
        return operand
    zeros = View.zeros(operand.shape)
    return add(builder, zeros, operand) if operand.numel() else zeros


def add(builder: Builder, left: Operand, right: Operand, factors: tuple[float, float] = (1, 1)) -> View:
    """factors[0] * left + factors[1] * right, with broadcasting. At least one of them is a view."""
    if not isinstance(left, View):
        return add(builder, right, left, factors[::-1])
    if isinstance(right, View):
        return builder.combine([left, right], factors)
    if not isinstance(right, Tensor) and right == 0:  # Python's sum() starts from 0
        return builder.combine([left], factors[:1])

    def emit(source: int, size: int, bias: Tensor) -> int:
        return builder.emit(Add, [source], size, role="bias", coefficients=(float(factors[0]),), bias=bias)

    if factors[0] == 0:
        return add(builder, View.zeros(left.shape), right, (1, factors[1]))
    return _per_channel(builder, left, weight_of(right) * factors[1], emit)


def multiply(builder: Builder, left: Operand, right: Operand) -> View:
    """left * right, with broadcasting. At least one of them is a view."""
    if not isinstance(left, View):
        return multiply(builder, right, left)
    if isinstance(right, View):
        return builder.elementwise(Product, left, right)
    if isinstance(right, int | float):
        return builder.combine([left], [right])

    def emit(source: int, size: int, scale: Tensor) -> int:
        channels = len(scale)
        geometry = Geometry.dense(size // channels, channels, channels, groups=channels)
        return _emit_linear(builder, source, geometry, scale)

    return _per_channel(builder, left, weight_of(right), emit)


def matmul(builder: Builder, left: View | Tensor, right: View | Tensor) -> View:
    """torch.matmul of a view and a weight, in either order."""
    if isinstance(left, View) and isinstance(right, Tensor):
        vectors = torch.atleast_2d(left.addresses)
        product = _apply_matrices(builder, vectors, right[None] if right.ndim == 1 else right.mT)
    elif isinstance(left, Tensor) and isinstance(right, View):
        vectors = right.addresses[None] if right.ndim == 1 else right.addresses.mT
        product = _apply_matrices(builder, vectors, left[None] if left.ndim == 1 else left).mT
    else:
        raise Refusal(_TWO_SECRETS)
    return View(product.squeeze([axis for axis, side in ((-2, left), (-1, right)) if side.ndim == 1]))


def convolve(builder: Builder, images: View, weight: Tensor, windows: Sequence[Sliding], groups: int) -> View:
    """Convolve [..., channels, *sizes] along one or two axes. The weight has torch's layout."""
    channel_axis = -len(windows) - 1
    shape = (*images.shape[:channel_axis], *(window.count for window in windows), len(weight))
    vertical, horizontal = (Sliding(size=1, kernel=1), *windows)[-2:]
    pixels = images.addresses.movedim(channel_axis, -1)
    pixels = pixels.reshape(-1, vertical.size, horizontal.size, pixels.shape[-1])
    if len(pixels) > 1:
        # A geometry holds one image. Give each output row its own copy of the rows that it reads, and
        # the stack is one tall image in which no window spans two of the originals.
        with_zero_row = F.pad(pixels, (0, 0, 0, 0, 0, 1))
        pixels = with_zero_row[:, vertical.taps().T.flatten()].flatten(0, 1)[None]
        vertical = Sliding(pixels.shape[1], vertical.kernel, stride=vertical.kernel)
    geometry = Geometry(
        height=vertical.size,
        width=horizontal.size,
        channels=pixels.shape[-1],
        out_height=vertical.count,
        out_width=horizontal.count,
        out_channels=len(weight),
        kernel=(vertical.kernel, horizontal.kernel),
        stride=(vertical.stride, horizontal.stride),
        padding=(vertical.before, horizontal.before),
        dilation=(vertical.dilation, horizontal.dilation),
        groups=groups,
    )
    node = _emit_linear(builder, builder.node_of(View(pixels)), geometry, weight.movedim(1, -1))
    return View.of(node, row_major(shape).movedim(-1, channel_axis))


def _emit_linear(builder: Builder, source: int, geometry: Geometry, weight: Tensor) -> int:
    weight = weight.reshape(geometry.weight_shape)
    return builder.emit(Linear, [source], geometry.out_size, geometry=geometry, weight=weight, bias=None)


def _as_rows(builder: Builder, matrix: Tensor) -> tuple[int, Tensor]:
    """A node that holds a matrix of addresses row by row, and each element's position in it.

    The rows may come in any order, and so may the columns, since weights can be reordered for free.
    """
    if found := builder.as_permutation(View(matrix)):
        positions = found[1]
        columns = positions[0] % matrix.shape[1]
        starts = positions[:, :1] - columns[0]
        if torch.equal(positions, starts + columns) and not (starts % matrix.shape[1]).any():
            return found
    return builder.node_of(View(matrix)), row_major(matrix.shape)


def _in_node_order(weight: Tensor, positions: Tensor) -> Tensor:
    """Reorder the weight's last axis to match the columns that `_as_rows` found."""
    order = positions[0].argsort()
    return weight if torch.equal(order, torch.arange(len(order))) else weight[..., order]


def _per_channel(
    builder: Builder, view: View, constant: Tensor, emit: Callable[[int, int, Tensor], int]
) -> View:
    """Meet each element with its broadcast partner. The axes along which `constant` varies are channels."""
    addresses, _ = torch.broadcast_tensors(view.addresses, constant)
    varying = [axis for axis in range(-constant.ndim, 0) if constant.shape[axis] > 1]
    last = list(range(-len(varying), 0))
    channels_last = addresses.movedim(varying, last)
    source, positions = _as_rows(builder, channels_last.reshape(-1, constant.numel()))
    node = emit(source, positions.numel(), _in_node_order(constant.flatten(), positions))
    return View.of(node, positions.reshape(channels_last.shape).movedim(last, varying))


def _apply_matrices(builder: Builder, vectors: Tensor, matrices: Tensor) -> Tensor:
    """The addresses of [..., rows, in] times the transpose of [..., out, in], with broadcasting."""
    outputs, inputs = matrices.shape[-2:]
    stack = torch.broadcast_shapes(vectors.shape[:-2], matrices.shape[:-2])
    # Each matrix of a stack is one group of the map.
    varying = [axis for axis in range(-matrices.ndim, -2) if matrices.shape[axis] > 1]
    beside_channels = list(range(-len(varying) - 1, -1))
    vectors = vectors.expand(*stack, -1, -1).movedim(varying, beside_channels)
    groups = math.prod(matrices.shape[:-2])
    rows = vectors.reshape(-1, groups * inputs)
    if groups == 1:
        source, positions = _as_rows(builder, rows)
        matrices = _in_node_order(matrices, positions)
        row_order = positions[:, 0] // inputs
    else:
        source, row_order = builder.node_of(View(rows)), torch.arange(len(rows))
    geometry = Geometry.dense(len(rows), groups * inputs, groups * outputs, groups)
    node = _emit_linear(builder, source, geometry, matrices)
    positions = row_major((len(rows), groups * outputs))[row_order].view(*vectors.shape[:-1], outputs)
    return View.of(node, positions.movedim(beside_channels, varying)).addresses
