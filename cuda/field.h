// The universal hashes on a GPU, which has no carry-less multiplier.
#pragma once

#include "items.h"
#include "ops/field.h"

namespace secinfer {

// The inner product over GF(2^64) of two pairs of elements.
SECINFER_DEVICE uint64_t inner_product(const Chunk& a, const Chunk& b) {
  uint64_t left[2], right[2], product[2];
  memcpy(left, &a, sizeof a);
  memcpy(right, &b, sizeof b);
  carryless_dot_by_bits(left, right, 2, product);
  return reduce(product);
}

}  // namespace secinfer
