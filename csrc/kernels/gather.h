// Moves and sums elements by a public index. A position outside the input reads zero.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Ring>
void gather(const void* input, int64_t in_size, const int32_t* index, int64_t terms, int64_t size, Span part,
            void* output) {
  using Word = typename Ring::Word;
  constexpr int kRun = 16;
  const auto* in = static_cast<const Word*>(input);
  auto* out = static_cast<Word*>(output);

  int64_t i = part.begin;
  for (; i + kRun <= part.end; i += kRun) {
    Word sums[kRun] = {};
    for (int64_t t = 0; t < terms; ++t) {
      // Pools and slices of channels-last data read whole runs of channels.
      const int32_t* at = index + t * size + i;
      uint32_t gaps = 0;
      for (uint32_t j = 0; j < kRun; ++j) gaps |= (static_cast<uint32_t>(at[j]) - j) ^ at[0];
      if (gaps == 0 && at[0] >= 0 && at[0] <= in_size - kRun) {
        const Word* run = in + at[0];
        for (int j = 0; j < kRun; ++j) sums[j] += run[j];
      } else {
        for (int j = 0; j < kRun; ++j) sums[j] += at[j] >= 0 && at[j] < in_size ? in[at[j]] : 0;
      }
    }
    std::memcpy(out + i, sums, sizeof sums);
  }
  for (; i < part.end; ++i) {
    out[i] = 0;
    for (int64_t t = 0; t < terms; ++t) {
      const int32_t at = index[t * size + i];
      if (at >= 0 && at < in_size) out[i] += in[at];
    }
  }
}

}  // namespace
}  // namespace secinfer
