// Faults, TLB misses and unmapping take longer than the arithmetic on gigabytes of small pages.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace secinfer {

// A hint, for memory that is about to be written for the first time.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kPage = 4 << 10, kHugePage = 2 << 20;
  const auto into_page = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kPage);
  if (bytes >= 2 * kHugePage) madvise(static_cast<char*>(data) - into_page, bytes + into_page, MADV_HUGEPAGE);
#endif
}

}  // namespace secinfer
