// The compiler's generic vectors. Each file in isa/ sets their width and compiles the kernels for it.
#pragma once

#include "isa/kernels.h"

namespace secinfer {
namespace {

template <class Word, int kBytes>
struct VectorOf {
  typedef Word type __attribute__((vector_size(kBytes), may_alias));  // NOLINT(modernize-use-using)
};

template <class Word, int kBytes>
using Vector = typename VectorOf<Word, kBytes>::type;

template <class V>
SECINFER_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
SECINFER_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// Sums of wrapping products, lane by lane. `kPixels` by `kPanels` of them fill the registers.
template <class W, int kBytes, int kTilePixels, int kTilePanels>
struct Ring {
  using Word = W;
  using Input = W;
  using V = Vector<Word, kBytes>;
  static constexpr int kPixels = kTilePixels;
  static constexpr int kPanels = kTilePanels;

  static SECINFER_INLINE V broadcast(Input x) { return V{} + x; }
  static SECINFER_INLINE V lanes(const Input* x) { return load<V>(x); }

  template <class Product>
  struct SumOf {
    V lanes;
    SECINFER_INLINE void add(V x, V w) { lanes += Product::multiply(x, w); }
    SECINFER_INLINE V total() const { return lanes; }
  };

  struct Wrapping {
    static SECINFER_INLINE V multiply(V x, V w) { return x * w; }
  };
  using Sum = SumOf<Wrapping>;
};

// A 64-bit ring whose inputs are signed 32-bit words.
template <int kBytes, int kTilePixels>
struct WideningRing : Ring<uint64_t, kBytes, kTilePixels, 1> {
  using Input = uint32_t;
  using V = Vector<uint64_t, kBytes>;

  static SECINFER_INLINE V broadcast(Input x) { return V{} + static_cast<uint64_t>(static_cast<int32_t>(x)); }
  static SECINFER_INLINE V lanes(const Input* x) {
    return __builtin_convertvector(load<Vector<int32_t, kBytes / 2>>(x), V);
  }
};

}  // namespace
}  // namespace secinfer
