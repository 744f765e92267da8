// The plan's Rescale in the clear, in one pass that the compiler vectorises.
#pragma once

#include "isa/kernels.h"

namespace secinfer {
namespace {

template <class Word, class Out, bool kRandom>
bool rescale_to(const RescaleJob& job, Span elements) {
  using Signed = std::make_signed_t<Word>;
  const auto low_bits = [](int64_t count) { return (Word{1} << count) - 1; };
  const auto* __restrict input = static_cast<const Word*>(job.input);
  // Where there are no draws, any words will do, since their mask is zero.
  const auto* __restrict rounding = job.rounding ? static_cast<const Word*>(job.rounding) : input;
  const auto* __restrict blurring = job.blurring ? static_cast<const Word*>(job.blurring) : input;
  auto* __restrict output = static_cast<Out*>(job.output);
  const int shift = static_cast<int>(job.shift);
  const Word half = job.rounding ? 0 : (Word{1} << shift) >> 1,
             rounding_mask = job.rounding ? low_bits(shift) : 0;
  const Word reach = (Word{1} << job.blur) >> 1, blurring_mask = low_bits(job.blur);
  const Word limit = (Word{1} << job.kept) >> 1, rectified = job.rectify ? ~Word{0} : 0;
  Word reached = 0;
  for (int64_t i = elements.begin; i < elements.end; ++i) {
    const Word rounded = input[i] + half + (kRandom ? rounding[i] & rounding_mask : 0);
    const auto y = static_cast<Word>(static_cast<Signed>(rounded) >> shift);
    const Word seen = kRandom ? y + (blurring[i] & blurring_mask) - reach : y;
    const Word dropped = static_cast<Signed>(seen) < 0 ? rectified : 0;
    reached |= seen + limit;
    output[i] = static_cast<Out>(static_cast<Signed>(y & ~dropped));
  }
  return job.kept > 0 && reached >> job.kept != 0;
}

template <class Word>
bool rescale(const RescaleJob& job, Span elements) {
  const bool wide = job.output_bytes == 8;
  if (job.rounding || job.blurring) {
    return (wide ? rescale_to<Word, int64_t, true> : rescale_to<Word, int32_t, true>)(job, elements);
  }
  return (wide ? rescale_to<Word, int64_t, false> : rescale_to<Word, int32_t, false>)(job, elements);
}

}  // namespace
}  // namespace secinfer
