"""Every security parameter, with its source. The aim is 128-bit computational and 40-bit statistical."""

SEED_BYTES = 16
"""An AES-128 key (FIPS 197), expanded in counter mode (NIST SP 800-38A)."""

DIGEST_BITS = 64
"""The range check folds each sample into an inner product with a fresh random vector over GF(2^64).

That hash is universal (Carter and Wegman, 1979), so it misses an overflow with probability 2^-64. Quad's
servers check each other's messages with the same hash, under keys that the senders never see.
"""

FINGERPRINT_BYTES = 32
"""SHA-256 (FIPS 180-4), by which Quad's servers compare the seeds, inputs and weights that they both hold."""

LABEL_DIGITS = 128
"""In a garbled label modulo 2^k, of which a Boolean label is the case k = 1 (Li and Liu, as ABLE uses them).

One digit is the colour. The other 127 are uniform, so every nonzero multiple of the offset has at least 127
bits of entropy, even 2^(k-1) times it. The hash takes in the lowest bit of every digit.
"""

LABEL_BYTES = LABEL_DIGITS // 8
"""A Boolean label, a row of a garbled table, and the hash by which an output's label is known."""

BASE_TRANSFERS = 128
"""The bits of an oblivious transfer extension's secret offset (Ishai, Kilian, Nissim and Petrank, 2003).

Each comes from one transfer in the prime-order group of Ed25519, which has about 126 bits of security.
"""

CHECK_TRANSFERS = 256
"""Random transfers that are spent to hide a receiver's choices in the consistency check (Roy, 2022/192).

The check opens `DIGEST_BITS` bits, which are uniform unless three 64-bit words of a keystream are all zero.
"""

OFFSET_ENTROPY_BITS = 120
"""In every nonzero multiple of the offset modulo an odd prime, apart from its colour digit.

A label modulo any prime up to 29 then fits one row of a garbled table, as in Ball, Malkin and Rosulek
(CCS 2016). csrc/residues/moduli.h holds the same figure.
"""

STATISTICAL_BITS = 40
"""What a flood or an integer mask hides shows with probability at most 2^-40 in one piece of a batch.

So each is this many bits wider than its secret, and log2 of the number of values more. Pieces add up.
"""

DEGREE = 8192
"""Of BFV's polynomials. With a ternary secret it allows a modulus of 218 bits at 128-bit security, by the
Homomorphic Encryption Standard (2018), and SEAL refuses a wider one."""

LARGEST_NOISE = 21
"""SEAL's noise is the difference of two sums of 21 random bits, which has the standard's deviation of 3.2."""
