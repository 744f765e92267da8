// The number-theoretic transform modulo X^degree + 1, with SEAL's root and order, and Harvey's lazy
// reduction.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/modular.h"

namespace secinfer {
namespace {

class Transform {
 public:
  // The least primitive root of unity of order 2 * degree, or 0 if none is found.
  static uint64_t find_root(const Modulus& m, int64_t degree) {
    if ((m.q - 1) % (2 * degree) != 0) return 0;
    for (uint64_t base = 2; base < 1000; ++base) {
      uint64_t root = m.power(base, (m.q - 1) / (2 * degree)), least = root;
      if (m.power(root, degree) != m.q - 1) continue;
      const uint64_t square = m.product(root, root);
      for (int64_t i = 0; i < degree; ++i) least = std::min(least, root = m.product(root, square));
      return least;
    }
    return 0;
  }

  Transform(const Modulus& m, int64_t degree, uint64_t root)
      : q_(m.q), degree_(degree), scale_(m.inverse(degree), m.q), roots_(degree), inverses_(degree) {
    const uint64_t inverse_root = m.inverse(root);
    uint64_t power = 1, inverse_power = 1;
    for (int64_t i = 0; i < degree; ++i) {
      int64_t reversed = 0;
      for (int64_t bit = 1; bit < degree; bit *= 2) reversed = 2 * reversed + ((i & bit) != 0 ? 1 : 0);
      roots_[reversed] = Factor(power, q_);
      inverses_[reversed] = Factor(inverse_power, q_);
      power = m.product(power, root);
      inverse_power = m.product(inverse_power, inverse_root);
    }
  }

  // From `length` residues, a power of two, to `degree` values below 12q. The other coefficients are zero,
  // so the first layers only copy.
  void forward(uint64_t* x, int64_t length) const {
    for (int64_t at = length; at < degree_; at += length) std::copy_n(x, length, x + at);
    int64_t blocks = degree_ / length;
    if (__builtin_ctzll(length) % 2 != 0) {
      for (int64_t block = 0; block < blocks; ++block) {
        uint64_t* part = x + block * length;
        const Factor root = roots_[blocks + block];
        for (int64_t i = 0; i < length / 2; ++i) spread(part[i], part[i + length / 2], root, q_);
      }
      blocks *= 2;
    }
    for (; 4 * blocks < degree_; blocks *= 4) forward_twice(x, blocks, degree_ / blocks / 4);
    if (blocks < degree_) forward_twice(x, blocks, 1);
  }

  // From residues to residues.
  void inverse(uint64_t* x) const {
    const uint64_t q = q_;
    inverse_twice(x, degree_ / 4, 1);
    int64_t gap = 4;
    for (; 4 * gap <= degree_; gap *= 4) inverse_twice(x, degree_ / gap / 4, gap);
    if (gap < degree_)
      for (int64_t i = 0; i < gap; ++i) gather(x[i], x[i + gap], inverses_[1], 4 * q, q);
    const Factor scale = scale_;
    for (int64_t i = 0, count = degree_; i < count; ++i) x[i] = fold(scale.times(x[i], q), q);
  }

 private:
  // Cooley and Tukey's butterfly. Both results are below x + 2q.
  static SECINFER_INLINE void spread(uint64_t& x, uint64_t& y, Factor root, uint64_t q) {
    const uint64_t turned = root.times(y, q);
    y = x + 2 * q - turned;
    x += turned;
  }

  // Gentleman and Sande's, for values below `bound`, a multiple of q. It leaves y below 2q.
  static SECINFER_INLINE void gather(uint64_t& x, uint64_t& y, Factor root, uint64_t bound, uint64_t q) {
    const uint64_t difference = x + bound - y;
    x += y;
    y = root.times(difference, q);
  }

  // Two layers in one pass. Values stay below 12q.
  SECINFER_INLINE void forward_twice(uint64_t* x, int64_t blocks, int64_t gap) const {
    const uint64_t q = q_;
    const Factor* roots = roots_.data();
    for (int64_t block = blocks; block < 2 * blocks; ++block, x += 4 * gap) {
      for (int64_t i = 0; i < gap; ++i) {
        uint64_t a = fold(x[i], 8 * q), b = x[i + gap], c = x[i + 2 * gap], d = x[i + 3 * gap];
        spread(a, c, roots[block], q);
        spread(b, d, roots[block], q);
        spread(a, b, roots[2 * block], q);
        spread(c, d, roots[2 * block + 1], q);
        x[i] = a, x[i + gap] = b, x[i + 2 * gap] = c, x[i + 3 * gap] = d;
      }
    }
  }

  // Likewise. Values stay below 4q.
  SECINFER_INLINE void inverse_twice(uint64_t* x, int64_t blocks, int64_t gap) const {
    const uint64_t q = q_;
    const Factor* roots = inverses_.data();
    for (int64_t block = blocks; block < 2 * blocks; ++block, x += 4 * gap) {
      for (int64_t i = 0; i < gap; ++i) {
        uint64_t a = x[i], b = x[i + gap], c = x[i + 2 * gap], d = x[i + 3 * gap];
        gather(a, b, roots[2 * block], 4 * q, q);
        gather(c, d, roots[2 * block + 1], 4 * q, q);
        gather(a, c, roots[block], 8 * q, q);
        gather(b, d, roots[block], 2 * q, q);
        x[i] = fold(fold(a, 8 * q), 4 * q), x[i + gap] = b, x[i + 2 * gap] = c, x[i + 3 * gap] = d;
      }
    }
  }

  uint64_t q_;
  int64_t degree_;
  Factor scale_;
  std::vector<Factor> roots_, inverses_;
};

}  // namespace
}  // namespace secinfer
