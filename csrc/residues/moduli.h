// What the kernels need to know of each odd prime, worked out by the compiler.
//
// A label of n digits is the fraction 0.d(n-1) ... d1 d0 in base p, and d0 is its colour. Packing writes that
// fraction in binary, and unpacking reads the digits off any binary fraction. Both only multiply, by chunks
// of as many digits as fit a 16-bit word. A fraction's words come most significant first.
#pragma once

#include "garbling/job.h"

namespace secinfer {

constexpr int kModuli = 128;
constexpr int kOffsetEntropyBits = 120;  // as in secinfer/crypto/parameters.py
constexpr int kMostOddDigits = 77;

constexpr int kBlockWords = kLabelBytes / 2;
constexpr int kGuardWords = 2;  // below a packed label, while it is summed
// Unpacking keeps this many bits beyond the digits that remain. It drops words at most kMostChunks times,
// so the digits of a uniform fraction are within 2^-44 of uniform.
constexpr int kSpareBits = 48;
constexpr int kMostChunks = 13;
constexpr int kMostFractionWords = 12;

struct DigitChunk {
  uint16_t digits, radix;
  uint16_t whole, part;               // 2^16 / radix, rounded up to 16 binary places
  uint16_t kept;                      // the words of the fraction that unpacking still needs
  uint16_t first;                     // the first word of `unit` that is not zero
  uint16_t unit[kMostFractionWords];  // what a 1 in this chunk is worth, rounded up
};

struct LabelFormat {
  uint16_t prime, reciprocal;
  uint16_t digits, chunks;
  uint16_t words, rows;  // of a packed label
  DigitChunk chunk[kMostChunks];
};

struct LabelFormats {
  LabelFormat of[kModuli];  // with a `prime` of zero where the position is not one
};

constexpr int bits_to_hold(int prime, int digits) {
  double size = 1;
  for (int digit = 0; digit < digits; ++digit) size *= prime;
  int bits = 0;
  for (; size > 1; ++bits) size /= 2;
  return bits;
}

// Divides a fraction, plus `whole`, and rounds up.
constexpr void divide_fraction(uint32_t whole, uint16_t* words, int length, uint32_t divisor) {
  uint32_t remainder = whole;
  for (int word = 0; word < length; ++word) {
    const uint32_t dividend = remainder << 16 | words[word];
    words[word] = dividend / divisor;
    remainder = dividend % divisor;
  }
  for (int word = length - 1; remainder != 0 && ++words[word] == 0;) --word;
}

constexpr LabelFormat describe_odd_prime(int prime) {
  // Above 0.618 * 2^16, a chunk's fraction in one word could round into the next value's.
  constexpr int kMostRadix = 40'000;
  LabelFormat m{};
  m.prime = prime;
  m.reciprocal = (1 << 16) / prime;
  m.digits = kOffsetEntropyBits / bits_to_hold(prime, 1);
  while (bits_to_hold(prime, m.digits - 1) <= kOffsetEntropyBits) ++m.digits;
  m.words = (bits_to_hold(prime, m.digits) + 15) / 16;
  m.rows = (m.words + kBlockWords - 1) / kBlockWords;
  DigitChunk chunk{};
  for (int left = m.digits; left > 0; left -= chunk.digits) {
    chunk.radix = 1;
    for (chunk.digits = 0; chunk.digits < left && chunk.radix * prime <= kMostRadix; ++chunk.digits) {
      chunk.radix *= prime;
    }
    const uint32_t inverse = 0xffffffff / chunk.radix + 1;
    chunk.whole = inverse >> 16;
    chunk.part = inverse & 0xffff;
    chunk.kept = (bits_to_hold(prime, left) + kSpareBits + 15) / 16;
    divide_fraction(m.chunks == 0, chunk.unit, m.words + kGuardWords, chunk.radix);
    while (chunk.unit[chunk.first] == 0) ++chunk.first;
    m.chunk[m.chunks++] = chunk;
  }
  return m;
}

constexpr LabelFormats tabulate_formats() {
  LabelFormats moduli{};
  moduli.of[2] = {2, 1 << 15, kLabelDigits, 0, kBlockWords, 1, {}};
  for (int n = 3; n < kModuli; n += 2) {
    int divisor = 3;
    while (n % divisor != 0) divisor += 2;
    if (divisor == n) moduli.of[n] = describe_odd_prime(n);
  }
  return moduli;
}

inline constexpr LabelFormats kLabelFormats = tabulate_formats();

}  // namespace secinfer
