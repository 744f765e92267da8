// The shape of a launch.
#pragma once

#include <limits>

#include "ops/arguments.h"

namespace secinfer {

constexpr int kBlockThreads = 256;
constexpr int kMostSharedBytes = 99 << 10;  // on sm_86, sm_89 and sm_120, which have the least

// Addresses are 64 bits wide, but counts and positions within one sample are 32.
inline int narrow_count(double count, const char* what) {
  STD_TORCH_CHECK(count <= std::numeric_limits<int>::max(), "the CUDA kernels cannot index 2^31 or more ",
                  what);
  return static_cast<int>(count);
}

struct Grid {
  int blocks;
  int shared_bytes;

  // For a kernel that uses `for_each_item`. A few waves of blocks fill any card.
  static Grid over(int64_t items, int shared_bytes = 0) {
    constexpr int64_t kMostBlocks = 2048;
    return {static_cast<int>(std::min(divide_up(items, kBlockThreads), kMostBlocks)), shared_bytes};
  }
};

}  // namespace secinfer
