// Arithmetic modulo a number below 2^60. Only public values are ever divided or branched on.
#pragma once

#include <cstdint>

#include "macros.h"

namespace secinfer {
namespace {

using Wide = unsigned __int128;

constexpr int kMostModulusBits = 60;  // as in SEAL, so that 16 residues add up within a word

// x - bound if that is not negative, and x otherwise. They differ by at most 2^63.
SECINFER_INLINE uint64_t fold(uint64_t x, uint64_t bound) {
  const uint64_t less = x - bound;
  return less + (bound & static_cast<uint64_t>(static_cast<int64_t>(less) >> 63));
}

SECINFER_INLINE uint64_t high_word(Wide x) {
  return static_cast<uint64_t>(x >> 64);
}

// Shoup's product, where `quotient` is value * 2^64 / q. It is below 2q, for any x.
SECINFER_INLINE uint64_t shoup(uint64_t x, uint64_t value, uint64_t quotient, uint64_t q) {
  return x * value - high_word(Wide{x} * quotient) * q;
}

// A public residue with its quotient.
struct Factor {
  uint64_t value = 0, quotient = 0;

  Factor() = default;
  Factor(uint64_t residue, uint64_t q)
      : value(residue), quotient(static_cast<uint64_t>((Wide{residue} << 64) / q)) {}

  SECINFER_INLINE uint64_t times(uint64_t x, uint64_t q) const { return shoup(x, value, quotient, q); }
};

struct Modulus {
  uint64_t q;
  Factor one, radix;  // 1 and 2^64

  explicit Modulus(uint64_t modulus)
      : q(modulus), one(1, q), radix(static_cast<uint64_t>((Wide{1} << 64) % q), q) {}

  SECINFER_INLINE uint64_t of_word(uint64_t x) const { return fold(one.times(x, q), q); }

  SECINFER_INLINE uint64_t of_signed(int64_t x) const {
    const uint64_t wrapped = radix.value & static_cast<uint64_t>(x >> 63);
    return fold(of_word(static_cast<uint64_t>(x)) + q - wrapped, q);
  }

  SECINFER_INLINE uint64_t of_wide(Wide x) const {
    return fold(fold(radix.times(high_word(x), q) + one.times(static_cast<uint64_t>(x), q), 2 * q), q);
  }

  SECINFER_INLINE uint64_t product(uint64_t x, uint64_t y) const { return of_wide(Wide{x} * y); }

  // The exponent is public.
  uint64_t power(uint64_t base, uint64_t exponent) const {
    uint64_t result = 1;
    for (; exponent != 0; exponent >>= 1, base = product(base, base))
      if ((exponent & 1) != 0) result = product(result, base);
    return result;
  }

  // For a prime modulus.
  uint64_t inverse(uint64_t x) const { return power(x, q - 2); }
};

}  // namespace
}  // namespace secinfer
