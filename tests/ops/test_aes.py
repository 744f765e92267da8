import random
import struct

import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secinfer.ops import aes, stage
from secinfer.ops.stage import Opcode

pytestmark = pytest.mark.usefixtures("_every_instruction_set")

KEY = random.Random(0).randbytes(16)


def round_keys():
    return aes.expand_key(torch.tensor(list(KEY), dtype=torch.uint8))


def reference_stream(nonce, size):
    counters = b"".join(struct.pack("<QQ", block, nonce) for block in range(size // 16 + 1))
    return Cipher(algorithms.AES(KEY), modes.ECB()).encryptor().update(counters)[:size]


def field_product(a, b):
    product = 0
    for bit in reversed(range(64)):
        product = product << 1 ^ a * (b >> bit & 1)
        product ^= (product >> 64) * (1 << 64 | 0b11011)
    return product


@pytest.mark.parametrize("size", [0, 1, 16, 127, 128, 129, 3 * 128, 7 * 128 + 5, 2_000_003])
def test_keystream_equals_openssl(size):
    nonce = 2**62 + 12345
    assert aes.keystream(round_keys(), nonce, size).numpy().tobytes() == reference_stream(nonce, size)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("size", [1, 5, 513, 1027])
def test_digest_is_the_inner_product_in_the_field(dtype, size):
    limits = torch.iinfo(dtype)
    words = torch.randint(limits.min, limits.max, (2, size), dtype=dtype, generator=torch.manual_seed(size))
    for row, digest in zip(words, aes.digest(words, round_keys(), 7).tolist(), strict=True):
        data = row.numpy().tobytes() + bytes(-row.nbytes % 8)
        expected = 0
        pairs = zip(
            *(struct.iter_unpack("<Q", x) for x in (data, reference_stream(7, len(data)))), strict=True
        )
        for (word,), (key,) in pairs:
            expected ^= field_product(word, key)
        assert digest % 2**64 == expected


@pytest.mark.parametrize("word_bits", [32, 64])
def test_a_stages_digest_is_the_inner_product_of_its_rows_with_each_units_stream(word_bits):
    """Two units of two and a half tiles, with three rows an element."""
    rows, draw, row = 3, 5, stage.row_bytes(2560, word_bits)
    data, second = random.Random(word_bits).randbytes(2 * rows * row), bytes(reversed(KEY))
    program = [[Opcode.READ, 0, 0, rows, 0, rows, 0, 0], [Opcode.DIGEST, 0, 0, rows, draw, 0, 0, 0]]
    keys = torch.stack([aes.expand_key(torch.tensor(list(key), dtype=torch.uint8)) for key in (KEY, second)])
    buffer = torch.tensor(list(data), dtype=torch.uint8)
    (digest,) = stage.run_stage(
        torch.tensor(program, dtype=torch.int32), [buffer], keys, 7, 2560, word_bits, [0]
    )

    expected, words = 0, iter(struct.unpack(f"<{len(data) // 8}Q", data))
    for key in (KEY, second):
        cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
        for at in range(3 * rows):
            blocks = (struct.pack("<QQ", 8 * ((draw << 37) + at) + block, 7) for block in range(8))
            stream = struct.unpack("<16Q", cipher.update(b"".join(blocks)))
            for factor in stream[: 16 if at < 2 * rows else 8]:
                expected ^= field_product(next(words), factor)
    assert digest.item() % 2**64 == expected
