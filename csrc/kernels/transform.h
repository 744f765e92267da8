// The number-theoretic transform in SEAL's order, two layers a pass, with Harvey's lazy reduction.
//
// `Lanes` has a vector V of one or four words, with `splat`, `fold` as in modular.h, `transpose`, and
// `times`, which is Shoup's product but need only be below 4q.
#pragma once

#include "kernels/transform_table.h"
#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Lanes>
struct Butterflies {
  using V = typename Lanes::V;
  static constexpr int64_t kLanes = sizeof(V) / 8;

  struct Root {
    V value, quotient;
  };

  V q, four, eight;  // multiples of q

  SECINFER_INLINE explicit Butterflies(uint64_t prime)
      : q(Lanes::splat(prime)), four(Lanes::splat(4 * prime)), eight(Lanes::splat(8 * prime)) {}

  static SECINFER_INLINE Root one_root(const RootTable& table, int which, int64_t block) {
    return {Lanes::splat(table.values[which][block]), Lanes::splat(table.quotients[which][block])};
  }

  static SECINFER_INLINE Root next_roots(const RootTable& table, int which, int64_t block) {
    return {load<V>(table.values[which] + block), load<V>(table.quotients[which] + block)};
  }

  // Cooley and Tukey's. Both results are below x + 4q.
  SECINFER_INLINE void spread(V& x, V& y, const Root& root) const {
    const V turned = Lanes::times(y, root.value, root.quotient, q);
    y = x + four - turned;
    x += turned;
  }

  // Gentleman and Sande's, for values below `bound`, a multiple of q. It leaves y below 4q.
  SECINFER_INLINE void join(V& x, V& y, const Root& root, V bound) const {
    const V difference = x + bound - y;
    x += y;
    y = Lanes::times(difference, root.value, root.quotient, q);
  }

  // From below 4q.
  SECINFER_INLINE V reduce(V x) const { return Lanes::fold(Lanes::fold(x, q + q), q); }

  // Two layers on a block's quarters. Forward, values stay below 16q, and backward below 4q.
  template <bool kForward>
  SECINFER_INLINE void twice(V (&x)[4], const Root& whole, const Root& left, const Root& right) const {
    if constexpr (kForward) {
      x[0] = Lanes::fold(x[0], eight), x[1] = Lanes::fold(x[1], eight);
      spread(x[0], x[2], whole), spread(x[1], x[3], whole);
      spread(x[0], x[1], left), spread(x[2], x[3], right);
    } else {
      join(x[0], x[1], left, four), join(x[2], x[3], right, four);
      join(x[0], x[2], whole, eight), join(x[1], x[3], whole, four);
      x[0] = Lanes::fold(Lanes::fold(x[0], eight), four), x[1] = Lanes::fold(x[1], four);
    }
  }

  // Blocks whose quarters are `gap` long, at least a vector.
  template <bool kForward>
  SECINFER_INLINE void wide_pass(const RootTable& table, uint64_t* x, int64_t blocks, int64_t gap) const {
    for (int64_t block = blocks; block < 2 * blocks; ++block, x += 4 * gap) {
      const Root whole = one_root(table, 0, block), left = one_root(table, 1, block),
                 right = one_root(table, 2, block);
      for (int64_t i = 0; i < gap; i += kLanes) {
        V quarters[4];
        SECINFER_UNROLL for (int k = 0; k < 4; ++k) quarters[k] = load<V>(x + i + k * gap);
        twice<kForward>(quarters, whole, left, right);
        SECINFER_UNROLL for (int k = 0; k < 4; ++k) store(x + i + k * gap, quarters[k]);
      }
    }
  }

  // Blocks of four values, one in each lane.
  template <bool kForward>
  SECINFER_INLINE void narrow_pass(const RootTable& table, uint64_t* x, int64_t blocks) const {
    for (int64_t block = blocks; block < 2 * blocks; block += kLanes, x += 4 * kLanes) {
      V quarters[4];
      SECINFER_UNROLL for (int k = 0; k < 4; ++k) quarters[k] = load<V>(x + k * kLanes);
      Lanes::transpose(quarters);
      twice<kForward>(quarters, next_roots(table, 0, block), next_roots(table, 1, block),
                      next_roots(table, 2, block));
      Lanes::transpose(quarters);
      SECINFER_UNROLL for (int k = 0; k < 4; ++k) store(x + k * kLanes, quarters[k]);
    }
  }

  static void forward(const TransformTable& table, uint64_t* x, int64_t length, bool reduced) {
    const Butterflies self(table.q);
    const RootTable roots = table.roots;
    const int64_t degree = table.degree;
    // The first layers meet only zeros, and so copy.
    for (int64_t at = length; at < degree; at += length) std::memcpy(x + at, x, length * sizeof *x);
    int64_t blocks = degree / length;
    if (__builtin_ctzll(length) % 2 != 0) {
      for (int64_t block = 0; block < blocks; ++block) {
        const Root root = one_root(roots, 0, blocks + block);
        for (uint64_t *low = x + block * length, *end = low + length / 2; low < end; low += kLanes) {
          V a = load<V>(low), b = load<V>(low + length / 2);
          self.spread(a, b, root);
          store(low, a), store(low + length / 2, b);
        }
      }
      blocks *= 2;
    }
    for (; 4 * blocks < degree; blocks *= 4) self.wide_pass<true>(roots, x, blocks, degree / blocks / 4);
    self.narrow_pass<true>(roots, x, blocks);
    for (int64_t i = 0; reduced && i < degree; i += kLanes)
      store(x + i, self.reduce(Lanes::fold(Lanes::fold(load<V>(x + i), self.eight), self.four)));
  }

  static void inverse(const TransformTable& table, uint64_t* x) {
    const Butterflies self(table.q);
    const RootTable roots = table.inverse_roots;
    const int64_t degree = table.degree;
    self.narrow_pass<false>(roots, x, degree / 4);
    int64_t gap = 4;
    for (; 4 * gap <= degree; gap *= 4) self.wide_pass<false>(roots, x, degree / gap / 4, gap);
    const Root last = one_root(roots, 0, 1),
               scale{Lanes::splat(table.scale), Lanes::splat(table.scale_quotient)};
    for (int64_t i = 0; gap < degree && i < gap; i += kLanes) {
      V a = load<V>(x + i), b = load<V>(x + i + gap);
      self.join(a, b, last, self.four);
      store(x + i, a), store(x + i + gap, b);
    }
    for (int64_t i = 0; i < degree; i += kLanes)
      store(x + i, self.reduce(Lanes::times(load<V>(x + i), scale.value, scale.quotient, self.q)));
  }
};

}  // namespace
}  // namespace secinfer
