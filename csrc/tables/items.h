// Tabula's work on one item, for every device. A job is a function of the item's number.
//
// Only opened values decide a branch or an address. Of the two parties' shares, `one` is that of the
// number 1.
#pragma once

#include <cstdint>

#include "macros.h"

namespace secinfer {

template <class Word>
SECINFER_INLINE Word lowest_bits(int count) {
  return count == 0 ? 0 : ~Word{0} >> (8 * sizeof(Word) - count);
}

// ---- Messages: the low `bits` bits of each word, end to end ----

constexpr int kPackedGroup = 32;  // so many elements fill whole words of a message

template <class Word>
struct PackJob {
  const Word* words;
  uint32_t* packed;
  int64_t count;
  int bits;

  SECINFER_INLINE void operator()(int64_t group) const {
    const int64_t first = group * kPackedGroup,
                  end = first + kPackedGroup < count ? first + kPackedGroup : count;
    const Word mask = lowest_bits<Word>(bits);
    uint32_t* out = packed + group * bits;
    uint64_t pending = 0;
    int filled = 0;
    const auto append = [&](uint32_t part, int length) {
      pending |= uint64_t{part} << filled;
      filled += length;
      if (filled < 32) return;
      *out++ = static_cast<uint32_t>(pending);
      pending >>= 32;
      filled -= 32;
    };
    for (int64_t i = first; i < end; ++i) {
      const uint64_t value = words[i] & mask;
      append(static_cast<uint32_t>(value), bits < 32 ? bits : 32);
      if (sizeof(Word) > 4 && bits > 32) append(static_cast<uint32_t>(value >> 32), bits - 32);
    }
    if (filled > 0) *out = static_cast<uint32_t>(pending);
  }
};

// Reads a message. Above its `bits`, a value has those of the next ones.
template <class Word>
struct Packed {
  const uint32_t* words;
  int64_t last_word;
  int bits;

  SECINFER_INLINE uint64_t word(int64_t at) const { return words[at < last_word ? at : last_word]; }

  SECINFER_INLINE Word operator[](int64_t i) const {
    const int64_t at = i * bits >> 5;
    const int skipped = static_cast<int>(i * bits & 31);
    uint64_t value = (words[at] | word(at + 1) << 32) >> skipped;
    if (sizeof(Word) > 4) value |= word(at + 2) << 32 << (32 - skipped);
    return static_cast<Word>(value);
  }
};

template <class Word>
struct AddPackedJob {
  const Word* words;
  Packed<Word> packed;
  Word* sums;

  SECINFER_INLINE void operator()(int64_t i) const {
    sums[i] = (words[i] + packed[i]) & lowest_bits<Word>(packed.bits);
  }
};

// ---- Secure truncation (Tabula, section 3.2) ----

// The masks' low bits sum to 2^shift - 1, so one share is rounded down and the other up.
template <class Word>
struct TruncateJob {
  const Word *shares, *masks;
  Word* truncated;
  int shift;

  SECINFER_INLINE void operator()(int64_t i) const { truncated[i] = (shares[i] + masks[i]) >> shift; }
};

// ---- Tables of words: entry e is a share of f(e - mask) ----

template <class Word>
struct ReadTableJob {
  const Word *opened, *tables;
  Word* entries;
  int64_t functions;
  int bits;

  SECINFER_INLINE void operator()(int64_t i) const {
    const Word index = opened[i] & lowest_bits<Word>(bits);
    for (int64_t at = i * functions; at < (i + 1) * functions; ++at)
      entries[at] = tables[(at << bits) + index];
  }
};

// ---- Tables of bits: entry e is an XOR share of e < mask ----

SECINFER_INLINE int64_t words_of_table(int bits) {
  return bits > 5 ? int64_t{1} << (bits - 5) : 1;
}

// With a new top bit a of the mask, the table t becomes a | t where e's top bit is clear, and a & t where it
// is set. `crossed` is a share of each party's a times the other's t. An item is one word of t.
struct DoubleTableJob {
  const uint32_t *tables, *crossed, *top_bits;
  uint32_t* doubled;
  int bits;

  SECINFER_INLINE void operator()(int64_t at) const {
    const int spanned = bits > 5 ? bits - 5 : 0;  // a table has 2^spanned words
    const int64_t i = at >> spanned;
    const uint32_t top = 0 - (top_bits[i] & 1);
    const uint32_t upper = crossed[at] ^ (tables[at] & top), lower = tables[at] ^ upper ^ top;
    if (bits < 5) {
      doubled[at] = (lower & lowest_bits<uint32_t>(1 << bits)) | upper << (1 << bits);
    } else {
      doubled[at + (i << spanned)] = lower;
      doubled[at + ((i + 1) << spanned)] = upper;
    }
  }
};

// Compares bits [low, low + bits) of an opened value with its mask's, in digits that have a table each.
template <class Word>
struct CompareJob {
  const Word* opened;
  const uint32_t* tables;
  uint32_t *below, *equal;
  int low, bits, digits, digit_bits;
  uint32_t one;

  SECINFER_INLINE void operator()(int64_t i) const {
    Word rest = opened[i] >> low & lowest_bits<Word>(bits);
    for (int64_t at = i * digits; at < (i + 1) * digits; ++at, rest >>= digit_bits) {
      const uint32_t* table = tables + at * words_of_table(digit_bits);
      const auto digit = static_cast<uint32_t>(rest & lowest_bits<Word>(digit_bits));
      const uint32_t less = table[digit / 32] >> digit % 32 & 1;
      below[at] = less;
      if (equal) equal[at] = less ^ (digit == 0 ? one : table[(digit - 1) / 32] >> (digit - 1) % 32 & 1);
    }
  }
};

// Where such a table steps is a one-hot vector, so the parties' vectors differ in one place. The difference
// of their sums of f(e - j) is then f(e - mask) up to a sign, which their counts of set bits share.
template <class Word>
struct SumTableJob {
  const Word* opened;
  const uint32_t* tables;
  const Word* mirrored;  // f(-j) for two periods of j, a row for each function
  Word* sums;
  uint32_t* negated;
  int64_t functions;
  int bits;
  uint32_t one;

  SECINFER_INLINE void operator()(int64_t i) const {
    const int64_t entries = int64_t{1} << bits;
    const uint32_t* table = tables + i * (entries / 32);
    uint32_t powers[32];
    for (int j = 0; j < 32; ++j) powers[j] = 1U << j;
    for (int64_t f = 0; f < functions; ++f) {
      const Word* values = mirrored + (2 * f + 1) * entries - (opened[i] & (entries - 1));
      Word sum = 0;
      uint32_t count = 0, before = one;
      for (int64_t at = 0; at < entries / 32; ++at, values += 32) {
        const uint32_t steps = table[at] ^ (table[at] << 1 | before);
        before = table[at] >> 31;
        for (int j = 0; j < 32; ++j) {
          const int32_t chosen = -static_cast<int32_t>((steps & powers[j]) == powers[j]);
          sum += values[j] & static_cast<Word>(chosen);
          count -= chosen;
        }
      }
      sums[i * functions + f] = one ? sum : 0 - sum;
      negated[i] = (count - one) >> 1 & 1;
    }
  }
};

// ---- From a window of `kept` bits back to the whole ring ----

enum class Reading : int32_t { kValue, kRectified, kNotNegative };  // as secinfer.ops.tables.Reading

// The window's value is t = opened - mask modulo 2^kept, signed. With G the XOR of the top bits of `opened`
// and of the mask, and N the sign of t: t = opened's low bits - the mask's + 2^(kept-1) G (1 - 2N).
template <class Word>
struct ExtendJob {
  const Word *opened, *truncated;
  const uint32_t* flipped;                             // the opened XOR of N, `coin` and opened's top bit
  const Word *low, *top, *coin, *coin_low, *coin_top;  // the mask's two parts, a random bit, and products
  Word *results, *residues;
  Reading reading;
  int kept, checked_bits;
  Word reach, one;

  // a where the public bit is 0, and whole - a where it is 1.
  static SECINFER_INLINE Word flip(Word bit, Word whole, Word a) {
    return (a ^ (0 - bit)) + bit + (whole & (0 - bit));
  }

  SECINFER_INLINE void operator()(int64_t i) const {
    const int shift = kept - 1;
    const Word opened_top = opened[i] >> shift & 1, opened_low = opened[i] & lowest_bits<Word>(shift);
    const Word z = (flipped[i] ^ opened_top) & 1;
    const Word n = flip(z, one, coin[i]), g = flip(opened_top, one, top[i]);
    const Word n_low = flip(z, low[i], coin_low[i]);
    const Word n_g = flip(opened_top, n, flip(z, top[i], coin_top[i]));
    const Word wrapped = (g - 2 * n_g) << shift, known = opened_low + reach;
    const Word value = one * known - low[i] + wrapped, n_value = n * known - n_low - (n_g << shift);
    results[i] = reading == Reading::kValue       ? value
                 : reading == Reading::kRectified ? value - n_value
                                                  : one - n;
    // The parties' residues are equal just if the window holds the whole truncated value.
    const Word residue = truncated[i] - one * opened_low - wrapped - (top[i] << shift);
    residues[i] = flip(one, 0, residue) & lowest_bits<Word>(checked_bits);
  }
};

}  // namespace secinfer
