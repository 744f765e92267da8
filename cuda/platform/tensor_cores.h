// CuTe's asynchronous copies and matrix instructions. None of the products saturates.
#pragma once

#include <platform/thread.h>

#include "atoms.h"

namespace secinfer {

// CuTe's assembly does not say that it touches memory, so tell the compiler to move no access across it.
SECINFER_DEVICE void keep_order() {
  asm volatile("" ::: "memory");
}

// Starts a copy from global to shared memory, or writes zeros if it is not `wanted`.
template <class Unit>
SECINFER_DEVICE void start_copy(Unit* to, const Unit* from, bool wanted) {
  keep_order();
  if constexpr (sizeof(Unit) == 16) {
    cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Unit>::copy(*from, *to, wanted);
  } else {
    cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<Unit>::copy(*from, *to, wanted);
  }
}

SECINFER_DEVICE void close_copy_group() {
  cute::cp_async_fence();
}

// Waits for all of this thread's groups of copies but the newest few.
template <int kUnfinished>
SECINFER_DEVICE void await_copies() {
  cute::cp_async_wait<kUnfinished>();
  keep_order();
}

// The driver picks the machine code for the card, so the host never has to ask.
SECINFER_DEVICE constexpr bool has_warpgroups() {
#if defined(CUTE_ARCH_MMA_SM90A_ENABLED)
  return true;
#else
  return false;
#endif
}

// Lets the whole block multiply by what its threads have finished copying.
SECINFER_DEVICE void share_copies() {
#if defined(CUTE_ARCH_MMA_SM90A_ENABLED)
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // warpgroups read by a path of their own
#endif
  sync_block();
  keep_order();
}

// Keeps a register that a running product may use from being reused or moved at this point.
SECINFER_DEVICE void pin(uint32_t& value) {
  if constexpr (has_warpgroups()) cute::warpgroup_fence_operand(value);
}

// Products run in batches: begin, multiply, submit, await. Until then, leave their operands alone.
SECINFER_DEVICE void begin_products() {
  if constexpr (has_warpgroups()) cute::warpgroup_arrive();
}

SECINFER_DEVICE void submit_products() {
  if constexpr (has_warpgroups()) cute::warpgroup_commit_batch();
}

SECINFER_DEVICE void await_products() {
  if constexpr (has_warpgroups()) cute::warpgroup_wait<0>();
}

// c += a b by WarpAtom, with four registers of c.
SECINFER_DEVICE void multiply_in_warp(uint32_t* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  WarpAtom::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b0, b1, c[0], c[1], c[2], c[3]);
}

template <class Atom, size_t... kSums>
SECINFER_DEVICE void issue(uint32_t* c, const uint32_t (&a)[4], uint64_t b, std::index_sequence<kSums...>) {
  Atom::fma(a[0], a[1], a[2], a[3], b, c[kSums]..., cute::GMMA::ScaleOut::One);
}

// c += a b by WarpgroupAtom, where b is a WeightPlane in shared memory.
template <int kColumns>
SECINFER_DEVICE void multiply_in_warpgroup(uint32_t* c, const uint32_t (&a)[4], const int8_t* b) {
  const auto plane = cute::make_tensor(cute::make_smem_ptr(b), WeightPlane<kColumns>{});
  issue<WarpgroupAtom<kColumns>>(c, a, cute::GMMA::make_gmma_desc<cute::GMMA::Major::K>(plane),
                                 std::make_index_sequence<kColumns / 2>{});
}

}  // namespace secinfer
