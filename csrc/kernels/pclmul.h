// Carry-less products on x86. <immintrin.h> comes before the target that includes this.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

inline void carryless_dot(const uint64_t* a, const uint64_t* b, int64_t count, uint64_t sum[2]) {
  __m128i total = _mm_setzero_si128();
  for (int64_t i = 0; i < count; i += 2) {
    const auto x = load<__m128i>(a + i), y = load<__m128i>(b + i);
    total ^= _mm_clmulepi64_si128(x, y, 0x00) ^ _mm_clmulepi64_si128(x, y, 0x11);
  }
  store<__m128i>(sum, total);
}

}  // namespace
}  // namespace secinfer
