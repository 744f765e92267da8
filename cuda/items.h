// For kernels whose threads each take whole items, one at a time.
#pragma once

#include <platform/thread.h>

#include "macros.h"

namespace secinfer {

// The widest load or store.
struct alignas(16) Chunk {
  uint32_t words[4];
};

SECINFER_INLINE bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % sizeof(Chunk) == 0;
}

// Shares [0, count) among a `Grid::over(count)`. Neighbouring threads take neighbouring items.
template <class Work>
SECINFER_DEVICE void for_each_item(int64_t count, const Work& work) {
  const int64_t threads = int64_t{block_count()} * kBlockThreads;
  for (int64_t item = int64_t{block_index()} * kBlockThreads + thread_index(); item < count;
       item += threads) {
    work(item);
  }
}

}  // namespace secinfer
