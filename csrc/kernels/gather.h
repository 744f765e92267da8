// Moves and sums elements by a public index. A position outside the input reads zero.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Word, bool kFirst>
void gather_term(const Word* __restrict in, int64_t in_size, const int32_t* __restrict index, Span part,
                 Word* __restrict out) {
  using Positions = Vector<uint32_t, 16>;
  using Words = Vector<Word, 16>;
  constexpr int kRun = 16;
  const auto last = static_cast<uint32_t>(std::min<int64_t>(in_size - 1, INT32_MAX));
  const auto any = [](Positions lanes) {
    const auto halves = Vector<uint64_t, 16>(lanes);
    return (halves[0] | halves[1]) != 0;
  };
  const auto put = [&](int64_t i, Word value) { out[i] = kFirst ? value : out[i] + value; };
  const auto read = [&](int64_t i) { return index[i] >= 0 && index[i] < in_size ? in[index[i]] : 0; };

  int64_t i = part.begin;
  for (; i + kRun <= part.end; i += kRun) {
    // Pools and slices of channels-last data read whole runs of channels.
    Positions gaps{}, outside{}, in_a_run = Positions{0, 1, 2, 3} + static_cast<uint32_t>(index[i]);
    for (int j = 0; j < kRun; j += 4, in_a_run += 4) {
      const auto positions = load<Positions>(index + i + j);
      gaps |= positions ^ in_a_run;
      outside |= positions | (last - positions);
    }
    if (any(outside >> 31)) {
      for (int j = 0; j < kRun; ++j) put(i + j, read(i + j));
    } else if (any(gaps)) {
      for (int j = 0; j < kRun; ++j) put(i + j, in[index[i + j]]);
    } else {
      for (size_t j = 0; j < kRun; j += sizeof(Words) / sizeof(Word)) {
        store<Words>(out + i + j,
                     load<Words>(in + index[i] + j) + (kFirst ? Words{} : load<Words>(out + i + j)));
      }
    }
  }
  for (; i < part.end; ++i) put(i, read(i));
}

template <class Word>
void gather(const void* input, int64_t in_size, const int32_t* index, int64_t terms, int64_t size, Span part,
            void* output) {
  const auto* in = static_cast<const Word*>(input);
  auto* out = static_cast<Word*>(output);
  if (terms == 0) std::fill(out + part.begin, out + part.end, 0);
  for (int64_t t = 0; t < terms; ++t) {
    (t == 0 ? gather_term<Word, true> : gather_term<Word, false>)(in, in_size, index + t * size, part, out);
  }
}

}  // namespace
}  // namespace secinfer
