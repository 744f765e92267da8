// What the number-theoretic transform modulo X^degree + 1 needs for one prime, as plain data.
#pragma once

#include <cstdint>

namespace secinfer {

constexpr int64_t kLeastDegree = 16;

// Powers of a root of unity, each with its quotient for Shoup's multiplication. Block b of a layer uses
// power b in bit-reversed order, and its two halves use 2b and 2b + 1 in the next. So that vectors can
// load them, those are [0][b], [1][b] and [2][b].
struct RootTable {
  const uint64_t* values[3];
  const uint64_t* quotients[3];
};

struct TransformTable {
  uint64_t q;
  int64_t degree;
  RootTable roots, inverse_roots;
  uint64_t scale, scale_quotient;  // 1 / degree
};

struct TransformKernels {
  // From `length` residues, a power of two, after which all coefficients are zero. The `degree` values
  // are residues if `reduced`, and else below 16q.
  void (*forward)(const TransformTable& table, uint64_t* x, int64_t length, bool reduced);
  void (*inverse)(const TransformTable& table, uint64_t* x);
};

extern const TransformKernels kPortableTransform, kAvx2Transform;

}  // namespace secinfer
