// GF(2^64), in which the universal hashes are inner products.
#pragma once

#include <cstdint>

namespace secinfer {

// A carry-less product, low half first, modulo x^64 + x^4 + x^3 + x + 1.
inline uint64_t reduce(const uint64_t product[2]) {
  const uint64_t high = product[1] ^ product[1] >> 60 ^ product[1] >> 61 ^ product[1] >> 63;
  return product[0] ^ high ^ high << 1 ^ high << 3 ^ high << 4;
}

}  // namespace secinfer
