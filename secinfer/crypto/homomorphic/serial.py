"""SEAL's objects from tensors and back, through its uncompressed serial form.

Only this file knows that layout. SEAL parses what is written here, never what a peer sent.
"""

import struct
from collections.abc import Sequence

import numpy as np
import seal
import torch
from torch import Tensor

from secinfer.crypto.parameters import DEGREE

_HEADER = struct.Struct("<8sQ")  # magic, version and compression; then the size, with this header
_VERSION: bytes = seal.Plaintext().to_bytes()[:8]
_PLAINTEXT = struct.Struct("<4QQd")  # level, coefficients, scale
_CIPHERTEXT = struct.Struct("<4Q?QQQdQ")  # level, transformed, parts, degree, primes, scale, correction
_KEYS = struct.Struct("<4QQ")  # level, Galois indices
_COUNT = struct.Struct("<Q")
_ARRAY_HEAD = _HEADER.size + _COUNT.size
_PLAINTEXT_HEAD = _HEADER.size + _PLAINTEXT.size + _ARRAY_HEAD
_CIPHERTEXT_HEAD = _HEADER.size + _CIPHERTEXT.size + _ARRAY_HEAD

Pieces = Sequence[bytes | memoryview]


def _record(*pieces: bytes | memoryview) -> Pieces:
    return [_HEADER.pack(_VERSION, _HEADER.size + sum(map(len, pieces))), *pieces]


def _array(*parts: Tensor) -> Pieces:
    count = _COUNT.pack(sum(part.numel() for part in parts))
    return _record(count, *(part.numpy().data.cast("B") for part in parts))


def _plaintext(level: Sequence[int], values: Tensor) -> bytes:
    return b"".join(_record(_PLAINTEXT.pack(*level, values.numel(), 1.0), *_array(values)))


def _ciphertext(level: Sequence[int], c0: Tensor, c1: Tensor, transformed: bool) -> Pieces:
    return _record(_CIPHERTEXT.pack(*level, transformed, 2, DEGREE, len(c0), 1.0, 1), *_array(c0, c1))


def _galois_index(step: int) -> int:
    """Step 0 swaps the two rows of slots, and a positive one turns both to the left."""
    return (pow(3, step, 2 * DEGREE) if step else 2 * DEGREE - 1) // 2


def _copy(data: bytes, offset: int, into: Tensor) -> None:
    target = into.numpy()
    target[...] = np.frombuffer(data, "<i8", into.numel(), offset).reshape(target.shape)


def to_plaintext(context: seal.SEALContext, coefficients: Tensor) -> seal.Plaintext:
    plaintext = seal.Plaintext()
    plaintext.load_bytes(context, _plaintext((0, 0, 0, 0), coefficients))
    return plaintext


def to_ciphertext(context: seal.SEALContext, parts: Tensor) -> seal.Ciphertext:
    """From coefficients [2, primes, DEGREE]."""
    ciphertext = seal.Ciphertext()
    ciphertext.load_bytes(context, b"".join(_ciphertext(context.first_parms_id(), parts[0], parts[1], False)))
    return ciphertext


def from_ciphertext(ciphertext: seal.Ciphertext, into: Tensor) -> None:
    _copy(ciphertext.to_string(), _CIPHERTEXT_HEAD, into)


def to_secret_key(context: seal.SEALContext, key: Tensor) -> seal.SecretKey:
    return context.from_secret_str(_plaintext(context.key_context_data().parms_id(), key))


def from_secret_key(key: seal.SecretKey, into: Tensor) -> None:
    """Transformed, [key primes, DEGREE]."""
    _copy(key.to_string(), _PLAINTEXT_HEAD, into)


def to_rotation_key(context: seal.SEALContext, step: int, key: Tensor) -> seal.GaloisKeys:
    """From transformed [2, primes, key primes, DEGREE]: an encryption for each prime."""
    level, index = context.key_context_data().parms_id(), _galois_index(step)
    pieces: list[bytes | memoryview] = [_KEYS.pack(*level, index + 1), _COUNT.pack(0) * index]
    pieces.append(_COUNT.pack(key.shape[1]))
    for c0, c1 in zip(key[0], key[1], strict=True):
        pieces += _ciphertext(level, c0, c1, True)
    return context.from_galois_str(b"".join(_record(*pieces)))


def from_rotation_key(keys: seal.GaloisKeys, step: int, into: Tensor) -> None:
    """`keys` holds that one step."""
    data, at = keys.to_string(), _HEADER.size + _KEYS.size + _COUNT.size * (_galois_index(step) + 1)
    for part in torch.unbind(into, 1):
        _copy(data, at + _CIPHERTEXT_HEAD, part)
        at += _CIPHERTEXT_HEAD + part.nbytes
