// Ring products from byte products.
//
// An input is the sum of x_i 256^i over unsigned bytes, and a weight the sum of w_j 256^j over signed ones.
// Diagonal d adds up x_i w_j for i + j = d, and the product is the sum of the diagonals times 256^d. Those
// from d = sizeof(Word) on vanish in the ring, which leaves 10 byte products at 32 bits and 36 at 64.
#pragma once

#include <platform/tensor_cores.h>

#include "items.h"

namespace secinfer {

constexpr int kStepDepth = 32;  // of one matrix instruction

// Four entries of a row as one register for each limb, the first entry in its lowest byte.
template <class Word>
SECINFER_DEVICE void split_into_limbs(const Chunk (&chunks)[sizeof(Word) / 4],
                                      uint32_t (&limbs)[sizeof(Word)]) {
  constexpr int kHalves = sizeof(Word) / 4;
  SECINFER_DEVICE_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const auto entry = [&](int e) { return chunks[e * kHalves / 4].words[e * kHalves % 4 + half]; };
    const uint32_t low01 = pick_bytes(entry(0), entry(1), 0x5140),
                   high01 = pick_bytes(entry(0), entry(1), 0x7362);
    const uint32_t low23 = pick_bytes(entry(2), entry(3), 0x5140),
                   high23 = pick_bytes(entry(2), entry(3), 0x7362);
    limbs[4 * half] = pick_bytes(low01, low23, 0x5410);
    limbs[4 * half + 1] = pick_bytes(low01, low23, 0x7632);
    limbs[4 * half + 2] = pick_bytes(high01, high23, 0x5410);
    limbs[4 * half + 3] = pick_bytes(high01, high23, 0x7632);
  }
}

template <size_t kRows, size_t kColumns>
SECINFER_DEVICE void pin_each(uint32_t (&registers)[kRows][kColumns]) {
  SECINFER_DEVICE_UNROLL
  for (size_t at = 0; at < kRows * kColumns; ++at) pin(registers[at / kColumns][at % kColumns]);
}

// A thread's part of its warp's 16 rows for one step: for each limb, the A operand of a matrix instruction.
template <class Word>
struct InputLimbs {
  uint32_t limb[sizeof(Word)][4];

  SECINFER_DEVICE void pin_all() { pin_each(limb); }
};

// A thread's part of the sums of its warp's 16 rows, in the order of the matrix instruction's C operand.
template <class Word>
class Diagonals {
 public:
  static constexpr int kLimbs = sizeof(Word);
  static constexpr int kColumns = 256 / kLimbs;  // so that the sums take half a thread's registers
  static constexpr int kSums = kColumns / 2;
  static constexpr int kPlaneBytes = kColumns * kStepDepth;

  // The top four diagonals matter only modulo 2^32, so they may wrap. Those below must not: each gains up
  // to 4 * 255 * 128 for an entry, and holds at most 2^23 + 255 after a carry.
  static constexpr int kExactDiagonals = kLimbs - 4;
  static constexpr int kStepsBetweenCarries = 256;
  static_assert(int64_t{4 * 255 * 128} * kStepDepth * kStepsBetweenCarries + (1 << 24) < int64_t{1} << 31);

  SECINFER_DEVICE void set(int s, Word value) {
    SECINFER_DEVICE_UNROLL
    for (int d = 0; d < kLimbs; ++d) sums_[d][s] = value >> 8 * d & 0xff;
  }

  // `planes` holds a WeightPlane for each limb of the weights. Touch neither operand until `finish`.
  template <int kWeightLimbs>
  SECINFER_DEVICE void start(InputLimbs<Word>& x, const int8_t* planes) {
    x.pin_all();
    pin_each(sums_);
    begin_products();
    SECINFER_DEVICE_UNROLL
    for (int j = 0; j < kWeightLimbs; ++j) {
      const int8_t* plane = planes + j * kPlaneBytes;
      has_warpgroups() ? add_in_warpgroup(x, j, plane) : add_in_warp(x, j, plane);
    }
    submit_products();
  }

  SECINFER_DEVICE void finish(InputLimbs<Word>& x) {
    await_products();
    x.pin_all();
    pin_each(sums_);
  }

  // Empties the exact diagonals into those above them, which keeps every total.
  SECINFER_DEVICE void carry() {
    SECINFER_DEVICE_UNROLL
    for (int d = kExactDiagonals - 1; d >= 0; --d) {
      SECINFER_DEVICE_UNROLL
      for (int s = 0; s < kSums; ++s) {
        sums_[d + 1][s] += static_cast<int32_t>(sums_[d][s]) >> 8;
        sums_[d][s] &= 0xff;
      }
    }
  }

  SECINFER_DEVICE Word total(int s) const {
    Word sum = 0;
    SECINFER_DEVICE_UNROLL
    for (int d = 0; d < kLimbs; ++d) sum += static_cast<Word>(static_cast<int32_t>(sums_[d][s])) << 8 * d;
    return sum;
  }

 private:
  SECINFER_DEVICE void add_in_warpgroup(const InputLimbs<Word>& x, int j, const int8_t* plane) {
    SECINFER_DEVICE_UNROLL
    for (int i = 0; i + j < kLimbs; ++i) multiply_in_warpgroup<kColumns>(sums_[i + j], x.limb[i], plane);
  }

  SECINFER_DEVICE void add_in_warp(const InputLimbs<Word>& x, int j, const int8_t* plane) {
    // A brick holds one register of the B operand for each thread of a warp, in order.
    const uint32_t* bricks = reinterpret_cast<const uint32_t*>(plane) + thread_index() % 32;
    SECINFER_DEVICE_UNROLL
    for (int n = 0; n < kColumns / 8; ++n) {
      const uint32_t near = bricks[64 * n], far = bricks[64 * n + 32];
      SECINFER_DEVICE_UNROLL
      for (int i = 0; i + j < kLimbs; ++i) multiply_in_warp(sums_[i + j] + 4 * n, x.limb[i], near, far);
    }
  }

  uint32_t sums_[kLimbs][kSums];
};

}  // namespace secinfer
