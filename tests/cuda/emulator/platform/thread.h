// Stands in for cuda/platform/thread.h.
#pragma once

#include "machine.h"

#define SECINFER_KERNEL void
#define SECINFER_DEVICE inline
#define SECINFER_DEVICE_TABLE const
#define SECINFER_DEVICE_UNROLL

namespace secinfer {

inline int thread_index() {
  return emulator::thread().index;
}

inline int block_index() {
  return emulator::block().index;
}

inline int block_count() {
  return emulator::block().count;
}

inline void sync_block() {
  emulator::meet(kBlockThreads);
}

template <class Contents>
Contents& shared_memory() {
  emulator::require(int{sizeof(Contents)} <= emulator::block().shared_bytes, "too little shared memory");
  return *reinterpret_cast<Contents*>(emulator::block().shared);
}

inline void xor_atomically(uint64_t* sum, uint64_t term) {
  *sum ^= term;
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

}  // namespace secinfer
