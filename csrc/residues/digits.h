// Arithmetic on labels modulo an odd prime, with no division, branch or address that depends on a digit.
//
// `Lanes` gives `D`, one 16-bit word for each of its elements, with wrapping +, - and *, and with & and ^;
// and
//   all(n)                     n in every word
//   high(a, b), least(a, b)    the upper half of the product, and the minimum
//   same(a, b)                 all ones where they are equal
// A `Label` is anything that an index turns into a `D&`.
#pragma once

#include "residues/moduli.h"

namespace secinfer {
namespace {

template <class Lanes>
class Digits {
  using D = typename Lanes::D;

 public:
  using Fraction = D[2 * kBlockWords];

  SECINFER_INLINE explicit Digits(const LabelFormat& m)
      : m_(m), prime_(Lanes::all(m.prime)), reciprocal_(Lanes::all(m.reciprocal)) {}

  SECINFER_INLINE int count() const { return m_.digits; }

  // From 1 to the prime, which is congruent to -x.
  SECINFER_INLINE D negate(D x) const { return prime_ - x; }

  // Of a word below twice the prime.
  SECINFER_INLINE D wrap(D x) const { return Lanes::least(x, x - prime_); }

  SECINFER_INLINE D reduce(D x) const { return wrap(x - Lanes::high(x, reciprocal_) * prime_); }

  // The least fraction of `words` words that is not below the label's, or the one after if they are very
  // close. Its later words are zero.
  template <class Label>
  SECINFER_INLINE void pack(const Label& label, Fraction& sum) const {
    const int last = m_.words + kGuardWords - 1;
    SECINFER_UNROLL
    for (D& word : sum) word = Lanes::all(0);
    for (int word = m_.words; word <= last; ++word) sum[word] = Lanes::all(0xffff);
    for (int at = m_.chunks - 1, digit = 0; at >= 0; --at) {
      const DigitChunk& chunk = m_.chunk[at];
      D value = Lanes::all(0), carry = Lanes::all(0);
      for (int i = chunk.digits - 1; i >= 0; --i) value = value * prime_ + label[digit + i];
      digit += chunk.digits;
      for (int word = last; word >= chunk.first; --word) {
        const D unit = Lanes::all(chunk.unit[word]);
        D upper = Lanes::high(value, unit) + Lanes::all(2);
        sum[word] = add(add(value * unit, sum[word], upper), carry, upper);
        carry = upper;
      }
      // The later chunks add up to less than this one's unit, so the word above it is still empty.
      if (chunk.first > 0) sum[chunk.first - 1] = carry;
    }
    for (int word = m_.words; word <= last; ++word) sum[word] = Lanes::all(0);
  }

  // Where `packed` is all ones, the fraction came from `pack`, and gets a margin against the dropped words.
  template <class Label>
  SECINFER_INLINE void unpack(Fraction& fraction, D packed, const Label& label) const {
    constexpr int kMargin = 1 << 8;
    D& next = fraction[m_.words];
    next = next ^ (packed & (next ^ Lanes::all(kMargin)));
    for (int at = 0, digit = m_.digits; at < m_.chunks; ++at) {
      const DigitChunk& chunk = m_.chunk[at];
      const D radix = Lanes::all(chunk.radix);
      D carry = Lanes::all(0);
      for (int word = chunk.kept - 1; word >= 0; --word) {
        D upper = Lanes::high(fraction[word], radix) + Lanes::all(1);
        fraction[word] = add(fraction[word] * radix, carry, upper);
        carry = upper;
      }
      D rest = carry * Lanes::all(chunk.whole) + Lanes::high(carry, Lanes::all(chunk.part)) + Lanes::all(1);
      for (int i = chunk.digits; i > 0; --i, rest = rest * prime_) label[--digit] = Lanes::high(rest, prime_);
    }
  }

 private:
  // The caller has counted a carry in `upper`, and this takes it back if there is none.
  static SECINFER_INLINE D add(D a, D b, D& upper) {
    const D sum = a + b;
    upper = upper + Lanes::same(Lanes::least(sum, a), a);
    return sum;
  }

  const LabelFormat& m_;
  const D prime_, reciprocal_;
};

}  // namespace
}  // namespace secinfer
