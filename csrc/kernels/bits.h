// Changes of layout within a register of a stage.
//
// A word register is a matrix with one row for each bit of the word. Everything here works down its
// columns, one vector V of columns at a time, so it takes only shifts and masks at any width. Rows lie
// kStride vectors apart, and the caller works on the first kOwned of each.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Word>
constexpr int kWordBits = 8 * sizeof(Word);

template <class Word>
SECINFER_INLINE Word low_bits(int count) {
  return ~Word{0} >> (kWordBits<Word> - count);
}

// Exchanges the off-diagonal blocks of sizes kStep, 2 kStep, ..., among kRows rows held in registers.
template <class Word, int kStride, int kStep, int kRows, class V>
SECINFER_INLINE void exchange_blocks(const V* in, V* out) {
  for (int block = 0; block < kWordBits<Word>; block += kStep * kRows) {
    for (int first = block; first < block + kStep; ++first) {
      V rows[kRows];
      SECINFER_UNROLL
      for (int r = 0; r < kRows; ++r) rows[r] = in[(first + r * kStep) * kStride];
      SECINFER_UNROLL
      for (int distance = 1; distance < kRows; distance *= 2) {
        const int shift = distance * kStep;
        const Word mask = ~Word{0} / ((Word{1} << shift) + 1);  // the low half of every 2 shift bits
        SECINFER_UNROLL
        for (int r = 0; r < kRows; ++r) {
          if (r & distance) continue;
          const V moved = ((rows[r] >> shift) ^ rows[r + distance]) & mask;
          rows[r + distance] ^= moved;
          rows[r] ^= moved << shift;
        }
      }
      SECINFER_UNROLL
      for (int r = 0; r < kRows; ++r) out[(first + r * kStep) * kStride] = rows[r];
    }
  }
}

// Bit j of row i becomes bit i of row j: words to bit planes, and back.
template <class Word, int kStride, class V>
SECINFER_INLINE void transpose(const V* in, V* out) {
  exchange_blocks<Word, kStride, 8, kWordBits<Word> / 8>(in, out);
  exchange_blocks<Word, kStride, 1, 8>(out, out);
}

// The low `bits` bits of every row, end to end in `bits` rows.
template <class Word, int kStride, int kOwned, class V>
SECINFER_INLINE void pack(const V* in, int bits, V* out) {
  const Word mask = low_bits<Word>(bits);
  V pending[kOwned] = {};
  for (int row = 0, filled = 0; row < kWordBits<Word>; ++row, in += kStride) {
    SECINFER_UNROLL
    for (int v = 0; v < kOwned; ++v) pending[v] |= (in[v] & mask) << filled;
    filled += bits;
    if (filled < kWordBits<Word>) continue;
    filled -= kWordBits<Word>;
    SECINFER_UNROLL
    for (int v = 0; v < kOwned; ++v) {
      out[v] = pending[v];
      pending[v] = (in[v] & mask) >> 1 >> (bits - filled - 1);
    }
    out += kStride;
  }
}

template <class Word, int kStride, int kOwned, class V>
SECINFER_INLINE void unpack(const V* in, int bits, V* out) {
  const Word mask = low_bits<Word>(bits);
  for (int row = 0; row < kWordBits<Word>; ++row, out += kStride) {
    const V* from = in + row * bits / kWordBits<Word> * kStride;
    const int skipped = row * bits % kWordBits<Word>;
    if (skipped + bits <= kWordBits<Word>) {
      SECINFER_UNROLL
      for (int v = 0; v < kOwned; ++v) out[v] = (from[v] >> skipped) & mask;
    } else {
      SECINFER_UNROLL
      for (int v = 0; v < kOwned; ++v) {
        out[v] = (from[v] >> skipped | from[v + kStride] << (kWordBits<Word> - skipped)) & mask;
      }
    }
  }
}

// A bit plane as words that are 0 or 1.
template <class Word, int kStride, int kOwned, class V>
SECINFER_INLINE void spread(const V* plane, V* out) {
  SECINFER_UNROLL
  for (int v = 0; v < kOwned; ++v) {
    V bits = plane[v];
    for (int row = 0; row < kWordBits<Word>; ++row, bits >>= 1) out[row * kStride + v] = bits & 1;
  }
}

}  // namespace
}  // namespace secinfer
