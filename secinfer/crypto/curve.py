"""Base oblivious transfers of random seeds (Chou and Orlandi, ePrint 2015/267), on libsodium's Ed25519.

The sender publishes A = aG. The receiver answers B = bG + cA for its choice c, and its seed is a hash of bA.
The sender's two seeds are hashes of aB and of a(B - A). Each hash also takes in the transcript.
"""

import hashlib
import os
from collections.abc import Iterable

import torch
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from torch import Tensor

from secinfer.crypto.parameters import SEED_BYTES
from secinfer.errors import ProtocolAbort
from secinfer.net.links import Links

POINT_BYTES = 32


def send_seeds(links: Links, peer: str, count: int) -> Tensor:
    """Both seeds of each transfer: uint8 [2, count, SEED_BYTES]."""
    secret = _scalar()
    public = sodium.crypto_scalarmult_ed25519_base_noclamp(secret)
    links.send(peer, _stack([public]), offline=True)
    square = _multiply(secret, public, peer)
    seeds = []
    for at, answer in enumerate(_receive_points(links, peer, count)):
        shared = _multiply(secret, answer, peer)
        points = shared, sodium.crypto_core_ed25519_sub(shared, square)
        seeds += [_seed(at, public, answer, point) for point in points]
    return _stack(seeds).view(count, 2, SEED_BYTES).transpose(0, 1)


def receive_seeds(links: Links, peer: str, choices: Tensor) -> Tensor:
    """The seed that each uint8 choice of 0 or 1 names: uint8 [count, SEED_BYTES]."""
    secrets = [_scalar() for _ in range(len(choices))]
    plain = [sodium.crypto_scalarmult_ed25519_base_noclamp(secret) for secret in secrets]
    (public,) = _receive_points(links, peer, 1)
    _multiply(secrets[0], public, peer)  # a point outside the group would show the choices
    shifted = _stack(sodium.crypto_core_ed25519_add(point, public) for point in plain)
    answers = select(choices[:, None], _stack(plain), shifted)
    links.send(peer, answers, offline=True)
    return _stack(
        _seed(at, public, answer.tobytes(), _multiply(secret, public, peer))
        for at, (secret, answer) in enumerate(zip(secrets, answers.numpy(), strict=True))
    )


def select(choices: Tensor, if_zero: Tensor, if_one: Tensor) -> Tensor:
    """Without a branch on the choices."""
    return if_zero ^ (if_zero ^ if_one) * choices


def _scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(os.urandom(64))


def _multiply(scalar: bytes, point: bytes, peer: str) -> bytes:
    """libsodium refuses every point but a canonical one of prime order."""
    try:
        return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)
    except CryptoError as error:
        raise ProtocolAbort(f"{peer} sent a point that is not in the curve's prime-order group") from error


def _seed(at: int, *points: bytes) -> bytes:
    return hashlib.sha256(b"secinfer base transfer %d " % at + b"".join(points)).digest()[:SEED_BYTES]


def _receive_points(links: Links, peer: str, count: int) -> list[bytes]:
    return [point.tobytes() for point in links.receive(peer, (count, POINT_BYTES), torch.uint8).numpy()]


def _stack(strings: Iterable[bytes]) -> Tensor:
    rows = list(strings)
    return torch.frombuffer(bytearray(b"".join(rows)), dtype=torch.uint8).view(len(rows), -1)
