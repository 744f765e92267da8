"""Plain Boolean tensors for wires."""

import torch


def every(bits, signed=True):
    return torch.arange(1 << bits) - (signed << bits - 1)


def wires(x, bits):
    return [(x >> bit & 1).bool() for bit in range(bits)]
