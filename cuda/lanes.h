// Sixteen bytes of words side by side: what the compiler's generic vectors are to the CPU's kernels.
#pragma once

#include "items.h"

namespace secinfer {

#define SECINFER_LANE_BY_LANE(op)                                             \
  friend SECINFER_INLINE Lanes& operator op## = (Lanes & a, const Lanes& b) { \
    SECINFER_UNROLL                                                           \
    for (int i = 0; i < kCount; ++i) a.at[i] op## = b.at[i];                  \
    return a;                                                                 \
  }                                                                           \
  friend SECINFER_INLINE Lanes operator op(Lanes a, const Lanes& b) {         \
    return a op## = b;                                                        \
  }

template <class Word>
struct alignas(Chunk) Lanes {
  static constexpr int kCount = sizeof(Chunk) / sizeof(Word);
  Word at[kCount];

  Lanes() = default;

  // Not explicit, so that a word mixes with lanes.
  SECINFER_INLINE Lanes(Word word) {
    SECINFER_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = word;
  }

  SECINFER_LANE_BY_LANE(+)
  SECINFER_LANE_BY_LANE(-)
  SECINFER_LANE_BY_LANE(*)
  SECINFER_LANE_BY_LANE(&)
  SECINFER_LANE_BY_LANE(|)
  SECINFER_LANE_BY_LANE(^)
  SECINFER_LANE_BY_LANE(<<)
  SECINFER_LANE_BY_LANE(>>)
  SECINFER_INLINE Lanes operator~() const { return *this ^ ~Word{0}; }
};

#undef SECINFER_LANE_BY_LANE

}  // namespace secinfer
