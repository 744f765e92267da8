// What a GPU thread knows of its place in the grid, and what it shares with its block.
#pragma once

#include <cstdint>

#include "grid.h"

#define SECINFER_KERNEL __global__ __launch_bounds__(kBlockThreads) void
#define SECINFER_DEVICE __device__ __forceinline__
#define SECINFER_DEVICE_TABLE __device__ const
#define SECINFER_DEVICE_UNROLL _Pragma("unroll")

namespace secinfer {

SECINFER_DEVICE int thread_index() {
  return threadIdx.x;
}

SECINFER_DEVICE int block_index() {
  return blockIdx.x;
}

SECINFER_DEVICE int block_count() {
  return gridDim.x;
}

SECINFER_DEVICE void sync_block() {
  __syncthreads();
}

// The grid's `shared_bytes`, uninitialised.
template <class Contents>
SECINFER_DEVICE Contents& shared_memory() {
  extern __shared__ __align__(128) uint8_t shared_bytes[];
  return *reinterpret_cast<Contents*>(shared_bytes);
}

SECINFER_DEVICE void xor_atomically(uint64_t* sum, uint64_t term) {
  atomicXor(reinterpret_cast<unsigned long long*>(sum), term);
}

// Each hexadecimal digit of `picks` chooses a byte of the result: 0 to 3 from `low`, 4 to 7 from `high`.
SECINFER_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  return __byte_perm(low, high, picks);
}

}  // namespace secinfer
