"""Lays out weights for the CPU's convolutions, as csrc/jobs.h describes them."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from secinfer.ops.geometry import Geometry
from secinfer.ops.library import kernels
from secinfer.ops.methods import PANEL_BYTES, Method, Patch, widened


def lay_out_for_cpu(g: Geometry, weight: Tensor, method: Method) -> tuple[Geometry, Tensor]:
    """The geometry that the method's kernel takes, and its weights."""
    if method.patch:
        return g, _points(weight.reshape(g.out_channels, -1, g.channels), method.patch)
    wide = widened(g, PANEL_BYTES // weight.element_size(), method.folded)
    weight = block_diagonal(g, weight, wide.groups)
    if method.folded > 1:
        shifts = range(0, wide.stride[1], g.stride[1])
        weight = torch.cat([F.pad(weight, (0, 0, shift, shifts[-1] - shift)) for shift in shifts])
    if method.narrow and weight.dtype == torch.int32:
        weight = in_pairs(weight, weight.shape[-1])
        wide = replace(wide, channels=wide.groups * weight.shape[-1])
    groups = 1 if wide.depthwise else wide.groups
    return wide, _panels(weight.reshape(groups, wide.out_channels // groups, -1))


def block_diagonal(g: Geometry, weight: Tensor, groups: int) -> Tensor:
    """The weights of the same map with fewer groups."""
    if (count := g.groups // groups) > 1:
        is_own = torch.eye(count, dtype=weight.dtype).view(count, 1, 1, count, 1)
        weight = weight.reshape(groups, count, -1, math.prod(g.kernel), 1, g.channels // g.groups) * is_own
    return weight.reshape(g.out_channels, *g.kernel, -1)


def in_pairs(x: Tensor, channels: int) -> Tensor:
    """Two channels in each 32-bit word. The last axis holds runs of that many, and odd runs get a zero."""
    if channels % 2 == 0:
        return x.to(torch.int16).contiguous().view(torch.int32)
    halves = x.new_zeros(*x.shape[:-1], x.shape[-1] // channels, channels + 1, dtype=torch.int16)
    halves[..., :channels] = x.unflatten(-1, (-1, channels))
    return halves.flatten(-2).view(torch.int32)


def _panels(rows: Tensor) -> Tensor:
    """From [groups, outputs, depth] to [groups, panels, depth, panel]."""
    panel, (groups, outputs, depth) = PANEL_BYTES // rows.element_size(), rows.shape
    if outputs < panel:
        rows = F.pad(rows, (0, 0, 0, panel - outputs))
    elif ragged := outputs % panel:
        rows = torch.cat([rows[:, :-ragged], rows[:, -panel:]], dim=1)
    return rows.reshape(groups, -1, panel, depth).transpose(2, 3).contiguous()


def _points(weight: Tensor, patch: Patch) -> Tensor:
    """From [outputs, taps, channels]. Each point is a sum of the taps, which a dense layer works out."""
    line = torch.tensor(patch.taps, dtype=weight.dtype)
    by_tap = _panels(weight.flatten(1)[None])[0].unflatten(1, weight.shape[1:]).transpose(1, 2).contiguous()
    sums = Geometry.dense(patch.points, weight.shape[1], by_tap.numel() // weight.shape[1])
    points: Tensor = kernels.conv.default(torch.kron(line, line).view(1, -1), by_tap, None, sums.fields)
    return points
