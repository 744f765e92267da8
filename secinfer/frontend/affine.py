"""Sums, products and convolutions that involve weights.

Weights are secret, so every choice here looks at their shapes and never at their values. Biases and
scales become nodes of their own, which `fold` merges into their neighbours.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.builder import Builder, Operand, Refusal, View, row_major
from secinfer.frontend.graph import Add, Linear, MatrixProduct, Node, Product
from secinfer.frontend.windows import Sliding
from secinfer.ops.geometry import Geometry

_MOST_ENTRIES = 8


def weight_of(operand: Operand) -> Tensor:
    """The operand, which must not depend on the input, in float64."""
    if isinstance(operand, View):
        raise Refusal("a weight that depends on the input is not supported")
    return torch.as_tensor(operand, dtype=torch.float64)


def as_view(builder: Builder, operand: Operand) -> View:
    """The operand as elements of the graph. A constant is a weight, so it enters as a bias."""
    if isinstance(operand, View):
        return operand
    zeros = View.zeros(operand.shape if isinstance(operand, Tensor) else ())
    return add(builder, zeros, operand) if zeros.addresses.numel() else zeros


def add(builder: Builder, left: Operand, right: Operand, factors: tuple[float, float] = (1, 1)) -> View:
    """factors[0] * left + factors[1] * right, with broadcasting. At least one of them is a view."""
    if not isinstance(left, View):
        return add(builder, right, left, factors[::-1])
    if isinstance(right, View):
        return builder.combine([left, right], factors)
    if not isinstance(right, Tensor) and right == 0:  # Python's sum() starts from 0
        return builder.combine([left], factors[:1])

    def emit(source: int, size: int, bias: Tensor) -> int:
        coefficients, public = (float(factors[0]),), builder.is_public(right)
        return builder.emit(
            Add, [source], size, role="bias", coefficients=coefficients, bias=bias, public=public
        )

    if factors[0] == 0:
        return add(builder, View.zeros(left.shape), right, (1, factors[1]))
    bias = weight_of(right) * factors[1]
    return _per_channel(
        builder, left, bias.long() if _is_whole(right) and _is_whole(factors[1]) else bias, emit
    )


def _is_whole(constant: Tensor | float) -> bool:
    """A weight's type may say so, but never its values."""
    if isinstance(constant, Tensor):
        return not constant.is_floating_point()
    return float(constant).is_integer() and abs(constant) <= 1 << 24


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
    """torch.matmul, where at least one side is a view."""
    if isinstance(left, View) and isinstance(right, Tensor):
        vectors = torch.atleast_2d(left.addresses)
        product = _apply_matrices(builder, vectors, right[None] if right.ndim == 1 else right.mT)
    elif isinstance(left, Tensor) and isinstance(right, View):
        vectors = right.addresses[None] if right.ndim == 1 else right.addresses.mT
        product = _apply_matrices(builder, vectors, left[None] if left.ndim == 1 else left).mT
    else:
        rows, columns = (as_view(builder, side).addresses for side in (left, right))
        product = _multiply_matrices(
            builder, torch.atleast_2d(rows), columns[:, None] if right.ndim == 1 else columns
        )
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


def convolve_volume(
    builder: Builder, volumes: View, weight: Tensor, windows: Sequence[Sliding], groups: int
) -> View:
    """Along three axes: for each output's depth, the slices that it reads become an image's channels."""
    with_zero_slice = F.pad(volumes.addresses, (0, 0, 0, 0, 0, 1))
    images = with_zero_slice[..., windows[0].taps(), :, :].movedim(-3, -5).flatten(-4, -3)
    result = convolve(builder, View(images), weight.flatten(1, 2), windows[1:], groups)
    return View(result.addresses.movedim(-4, -3))


def along_rows(builder: Builder, view: View, kind: type[Node], **fields: Any) -> View:
    """A node that works along the view's last axis, and treats all places in a row alike."""
    source, positions = _as_rows(builder, view.addresses.reshape(-1, view.shape[-1]))
    node = builder.emit(kind, [source], positions.numel(), length=view.shape[-1], **fields)
    return View.of(node, positions.reshape(view.shape))


def mix(builder: Builder, view: View, axis: int, matrix: Tensor) -> View:
    """A public [outputs, inputs] matrix along one axis. With few distinct entries it needs no product."""
    entries = matrix[matrix != 0].unique().tolist()
    terms = int((matrix != 0).sum(1).max())
    if len(entries) > _MOST_ENTRIES or (terms > _MOST_ENTRIES and not builder.holds_whole_numbers(view)):
        mixed = matmul(builder, View(view.addresses.movedim(axis, -1)), matrix.T)
        return View(mixed.addresses.movedim(-1, axis))
    axis, sums = axis % view.ndim, []
    with_zero = F.pad(view.addresses.movedim(axis, -1), (0, 1)).movedim(-1, axis)
    for entry in entries:
        taps = torch.where(matrix == entry, torch.arange(matrix.shape[1]), -1).sort(1, descending=True).values
        taps = taps[:, : int((taps >= 0).sum(1).max())].T
        sums.append(builder.total(View(with_zero[(slice(None),) * axis + (taps,)].movedim(axis, 0))))
    return builder.combine(sums, entries)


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
    if constant.numel() == 1 and (found := builder.as_permutation(View(addresses))):
        return View.of(emit(found[0], addresses.numel(), constant.flatten()), found[1])
    varying = [axis for axis in range(-constant.ndim, 0) if constant.shape[axis] > 1]
    last = list(range(-len(varying), 0))
    channels_last = addresses.movedim(varying, last)
    source, positions = _as_rows(builder, channels_last.reshape(-1, constant.numel()))
    node = emit(source, positions.numel(), _in_node_order(constant.flatten(), positions))
    return View.of(node, positions.reshape(channels_last.shape).movedim(last, varying))


def _multiply_matrices(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    """The addresses of [..., rows, depth] times [..., depth, columns], with broadcasting."""
    stack = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, left.shape[-2], right.shape[-1])
    if math.prod(right.shape[:-2]) == 1:
        stack, left, right = torch.Size(), left.flatten(0, -2), right.flatten(0, -2)
    sources = [builder.node_of(View(side.expand(*stack, -1, -1))) for side in (left, right)]
    sizes = {"matrices": math.prod(stack), "rows": left.shape[-2], "depth": left.shape[-1]}
    node = builder.emit(MatrixProduct, sources, math.prod(shape), role="", columns=right.shape[-1], **sizes)
    return View.of(node, row_major(shape)).addresses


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
