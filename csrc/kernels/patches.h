// Ways to filter a line by three taps with fewer products (Winograd, 1980; Lavin and Gray, 2016).
//
// `spread` turns a window of inputs into points, each point is multiplied by its own sum of the taps, and
// `collect` turns those into outputs. No step divides, so a patch comes out times kOdd * 2^kLostBits. The
// sums of the taps are in secinfer/ops/methods.py.
#pragma once

#include "macros.h"

namespace secinfer {
namespace {

template <int kKind>
struct Patch;

// Two outputs, from the polynomials' values at 0, 1, -1 and infinity.
template <>
struct Patch<0> {
  static constexpr int kOdd = 1, kLostBits = 2;

  template <class T>
  static SECINFER_INLINE void spread(const T* d, T* point) {
    point[0] = d[0] - d[2];
    point[1] = d[1] + d[2];
    point[2] = d[2] - d[1];
    point[3] = d[1] - d[3];
  }

  template <class T>
  static SECINFER_INLINE void collect(const T* m, T* y) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] - m[3];
  }
};

// Three outputs by Karatsuba's method, for a ring with no bit to spare.
template <>
struct Patch<1> {
  static constexpr int kOdd = 1, kLostBits = 0;

  template <class T>
  static SECINFER_INLINE void spread(const T* d, T* point) {
    point[0] = d[0] - d[1] - d[2];
    point[1] = d[2] - d[1] - d[3];
    point[2] = d[4] - d[2] - d[3];
    point[3] = d[1];
    point[4] = d[2];
    point[5] = d[3];
  }

  template <class T>
  static SECINFER_INLINE void collect(const T* m, T* y) {
    y[0] = m[0] + m[3] + m[4];
    y[1] = m[1] + m[3] + m[5];
    y[2] = m[2] + m[4] + m[5];
  }
};

// Four outputs, from 0, 1, -1, 2, 1/2 and infinity. Each of those agrees modulo 2 with only one other, so a
// line loses one bit, where the usual choice of -2 for 1/2 would lose three.
template <>
struct Patch<2> {
  static constexpr int kOdd = 81, kLostBits = 2;

  template <class T>
  static SECINFER_INLINE void spread(const T* d, T* point) {
    const T odd = d[1] - d[3], even = d[2] - d[4], middle = d[2] + d[3], step = d[2] - d[3];
    point[0] = ((odd + odd + d[4] - d[0]) << 1) + odd;
    point[1] = ((d[1] + d[4] - middle) << 1) - middle;
    point[2] = ((d[4] - d[1]) << 1) + (step << 3) - step;
    point[3] = odd - even - even;
    point[4] = odd + odd - even;
    point[5] = ((even + even + d[5] - d[1]) << 1) + even;
  }

  template <class T>
  static SECINFER_INLINE void collect(const T* m, T* y) {
    const T sum = m[1] + m[2], difference = m[1] - m[2];
    y[0] = m[0] + sum + m[3] + (m[4] << 3);
    y[1] = difference + ((m[3] + m[4] + m[4]) << 1);
    y[2] = sum + ((m[3] + m[3] + m[4]) << 1);
    y[3] = difference + (m[3] << 3) + m[4] + m[5];
  }
};

}  // namespace
}  // namespace secinfer
