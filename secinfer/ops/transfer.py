"""The kernels of oblivious transfer extension. Keys are int64 [transfers, 2].

`leaves` holds AES round keys for 128 trees of 2 leaves, or 32 of 16. `corrections` is uint8 with a row for
each tree and a bit for each transfer, in whole blocks of 128. `rows`, if given, gets the keys' bit planes.
The hash's key is the first block of the keystream that `round_keys` and `nonce` name.
"""

import torch
from torch import Tensor

from secinfer.ops.library import fake_in_place, fakes, kernels
from secinfer.ops.tables import packed_bytes


def choose_keys(
    leaves: Tensor, nonce: int, choices: Tensor, corrections: Tensor, rows: Tensor | None
) -> Tensor:
    """The receiver's keys for those packed choices. It also fills `corrections`."""
    keys: Tensor = kernels.choose_keys.default(leaves, nonce, choices, corrections, rows)
    return keys


def offer_keys(
    leaves: Tensor, nonce: int, offset: Tensor, corrections: Tensor, rows: Tensor | None
) -> Tensor:
    """The keys for the choice 0. The sender numbers its leaves so that it lacks each tree's first."""
    keys: Tensor = kernels.offer_keys.default(leaves, nonce, offset, corrections, rows)
    return keys


def hash_keys(keys: Tensor, offset: Tensor | None, round_keys: Tensor, nonce: int, pad_bytes: int) -> Tensor:
    """uint8 [transfers, pad_bytes] from keys ^ offset. A block's tweak is its position."""
    pads: Tensor = kernels.hash_keys.default(keys, offset, round_keys, nonce, pad_bytes)
    return pads


def offer_words(
    keys: Tensor, offset: Tensor, round_keys: Tensor, nonce: int, words: Tensor, width: int, xor: bool
) -> tuple[Tensor, Tensor]:
    """The negated pads for the choice 0, and what turns the pads for 1 into those for 0 plus the words.

    Words are [transfers, columns], and the message packs `width` bits of each.
    """
    results: tuple[Tensor, Tensor] = kernels.offer_words.default(
        keys, offset, round_keys, nonce, words, width, xor
    )
    return results


def take_words(
    keys: Tensor,
    choices: Tensor,
    round_keys: Tensor,
    nonce: int,
    message: Tensor,
    shares: Tensor,
    width: int,
    xor: bool,
) -> None:
    """Add the chosen pads to the shares, and the message's words where the int32 choice is 1."""
    kernels.take_words.default(keys, choices, round_keys, nonce, message, shares, width, xor)


@fakes("choose_keys", "offer_keys")
def _keys(leaves: Tensor, nonce: int, secret: Tensor, corrections: Tensor, rows: Tensor | None) -> Tensor:
    return leaves.new_empty(8 * corrections.shape[1], 2, dtype=torch.int64)


@fakes("hash_keys")
def _hash_keys(keys: Tensor, offset: Tensor | None, round_keys: Tensor, nonce: int, pad_bytes: int) -> Tensor:
    return keys.new_empty(keys.shape[0], pad_bytes, dtype=torch.uint8)


@fakes("offer_words")
def _offer_words(
    keys: Tensor, offset: Tensor, round_keys: Tensor, nonce: int, words: Tensor, width: int, xor: bool
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(words), words.new_empty(packed_bytes(words.numel(), width), dtype=torch.uint8)


fake_in_place("take_words")
