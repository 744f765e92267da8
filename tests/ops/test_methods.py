"""The choice of a convolution's method, and what it says of its cost."""

import random

import pytest
import torch

from secinfer.ops.geometry import Geometry
from secinfer.ops.methods import choose_method
from secinfer.ops.ring import Convolution
from tests.ops.test_ring import random_geometry


def test_taps_inside_are_what_a_filter_of_ones_meets():
    choose = random.Random(0).choice
    for g in (random_geometry(choose) for _ in range(60)):
        ones = torch.ones(g.weight_shape, dtype=torch.int32)
        met = Convolution(g, ones, None)(torch.ones(1, g.in_size, dtype=torch.int32))
        assert met.sum() == g.taps_inside * g.out_channels * (g.channels // g.groups), g


@pytest.mark.parametrize("ring", [torch.int32, torch.int64], ids=str)
def test_the_size_of_the_weights_is_known_in_advance(ring):
    choose = random.Random(0).choice
    patched = [Geometry(side, side, 40, side, side, 41, (3, 3), padding=(1, 1)) for side in (4, 16)]
    for g in (*patched, *(random_geometry(choose) for _ in range(60))):
        weights, *_ = Convolution(g, torch.ones(g.weight_shape, dtype=ring), None, 20).arguments
        assert weights.nbytes == choose_method(g, ring.itemsize, 20).weight_bytes, g
