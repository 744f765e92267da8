// Stands in for the one VNNI instruction that csrc/isa/vnni.cpp uses, as Intel's manual defines VPDPBUSD.
#pragma once

#include "isa/kernels.h"

#undef SECINFER_BEGIN_TARGET
#undef SECINFER_END_TARGET
#define SECINFER_BEGIN_TARGET(features)
#define SECINFER_END_TARGET

using __m512i = uint32_t __attribute__((vector_size(64)));

inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i unsigned_bytes, __m512i signed_bytes) {
  for (int word = 0; word < 16; ++word) {
    for (int shift = 0; shift < 32; shift += 8) {
      sums[word] += uint8_t(unsigned_bytes[word] >> shift) * int8_t(signed_bytes[word] >> shift);
    }
  }
  return sums;
}
