"""AES-128 in counter mode, and the universal hash that it keys."""

import torch
from torch import Tensor

from secinfer.ops.library import fakes, kernels

BLOCK_BYTES = 16
ROUND_KEY_BYTES = 176


def expand_key(key: Tensor) -> Tensor:
    round_keys: Tensor = kernels.expand_key.default(key)
    return round_keys


def keystream(round_keys: Tensor, nonce: int, size: int) -> Tensor:
    """`size` bytes. Block i encrypts i and then the nonce, each as 8 little-endian bytes."""
    stream: Tensor = kernels.keystream.default(round_keys, nonce, size)
    return stream


def digest(words: Tensor, round_keys: Tensor, nonce: int) -> Tensor:
    """Each row's inner product with the keystream over GF(2^64), as int64 [rows].

    It is linear under XOR, and a row that is not zero gives zero with probability 2^-64. The rows share one
    key, or have one each.
    """
    digests: Tensor = kernels.digest.default(words, round_keys, nonce)
    return digests


@fakes("expand_key")
def _expand_key(key: Tensor) -> Tensor:
    return key.new_empty(ROUND_KEY_BYTES)


@fakes("keystream")
def _keystream(round_keys: Tensor, nonce: int, size: int) -> Tensor:
    return round_keys.new_empty(size)


@fakes("digest")
def _digest(words: Tensor, round_keys: Tensor, nonce: int) -> Tensor:
    return words.new_empty(words.shape[0], dtype=torch.int64)
