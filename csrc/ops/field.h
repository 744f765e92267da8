// GF(2^64), in which the universal hashes are inner products.
#pragma once

#include <cstdint>

#include "macros.h"

namespace secinfer {

// A `CarrylessDot` in constant time, for processors and GPUs that have no instruction for it.
SECINFER_INLINE void carryless_dot_by_bits(const uint64_t* a, const uint64_t* b, int64_t count,
                                           uint64_t sum[2]) {
  sum[0] = sum[1] = 0;
  for (int bit = 0; bit < 64; ++bit) {
    uint64_t selected = 0;
    for (int64_t i = 0; i < count; ++i) selected ^= a[i] & (0 - (b[i] >> bit & 1));
    sum[0] ^= selected << bit;
    sum[1] ^= selected >> 1 >> (63 - bit);
  }
}

// A carry-less product, low half first, modulo x^64 + x^4 + x^3 + x + 1.
SECINFER_INLINE uint64_t reduce(const uint64_t product[2]) {
  const uint64_t high = product[1] ^ product[1] >> 60 ^ product[1] >> 61 ^ product[1] >> 63;
  return product[0] ^ high ^ high << 1 ^ high << 3 ^ high << 4;
}

}  // namespace secinfer
