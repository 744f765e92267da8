"""Every security parameter, with its source. The aim is 128-bit computational and 40-bit statistical."""

SEED_BYTES = 16
"""An AES-128 key (FIPS 197), expanded in counter mode (NIST SP 800-38A)."""

DIGEST_BITS = 64
"""The range check folds each sample into an inner product with a fresh random vector over GF(2^64).

That hash is universal (Carter and Wegman, 1979), so it misses an overflow with probability 2^-64.
"""
