"""Secret randomness: a seed from the operating system, expanded by AES in counter mode."""

import math
import os
from collections.abc import Sequence
from typing import NoReturn

import torch
from torch import Tensor

from secinfer.crypto.parameters import SEED_BYTES
from secinfer.ops import aes
from secinfer.ops.devices import CPU


def fresh_seed() -> Tensor:
    return torch.frombuffer(bytearray(os.urandom(SEED_BYTES)), dtype=torch.uint8)


class Generator:
    """Parties that hold the same seed and make the same calls get the same values, each only once."""

    def __init__(self, seed: Tensor, device: torch.device = CPU) -> None:
        self.round_keys = aes.expand_key(seed).to(device)
        self._nonce = 0

    def nonce(self) -> int:
        """Reserve a stream under `round_keys` for a kernel to draw from."""
        self._nonce += 1
        return self._nonce

    def uniform(self, shape: Sequence[int], ring: torch.dtype) -> Tensor:
        size = math.prod(shape) * ring.itemsize
        stream = aes.keystream(self.round_keys, self.nonce(), size)
        words = stream if ring is torch.uint8 else stream.view(ring)
        return words if len(shape) == 1 else words.view(*shape)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A generator cannot be copied: the copy would repeat its masks.")
