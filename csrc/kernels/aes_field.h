// AES's field and S-box (FIPS 197), bitsliced: each position in a Plane is a byte of its own.
#pragma once

#include <initializer_list>

namespace secinfer {

template <class Plane>
struct BytePlanes {
  Plane bit[8];
};

// Modulo x^8 + x^4 + x^3 + x + 1.
template <class Plane>
constexpr BytePlanes<Plane> reduce(Plane (&terms)[15]) {
  for (int k = 14; k >= 8; --k) {
    for (const int power : {0, 1, 3, 4}) terms[k - 8 + power] ^= terms[k];
  }
  BytePlanes<Plane> result{};
  for (int k = 0; k < 8; ++k) result.bit[k] = terms[k];
  return result;
}

template <class Plane>
constexpr BytePlanes<Plane> multiply(const BytePlanes<Plane>& a, const BytePlanes<Plane>& b) {
  Plane terms[15] = {};
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) terms[i + j] ^= a.bit[i] & b.bit[j];
  }
  return reduce(terms);
}

template <class Plane>
constexpr BytePlanes<Plane> square(const BytePlanes<Plane>& a) {
  Plane terms[15] = {};
  for (int i = 0; i < 8; ++i) terms[2 * i] = a.bit[i];
  return reduce(terms);
}

// The inverse, which is x^254, then the affine map.
template <class Plane>
constexpr BytePlanes<Plane> substitute(const BytePlanes<Plane>& x) {
  const auto x2 = square(x), x3 = multiply(x2, x), x12 = square(square(x3));
  const auto x240 = square(square(square(square(multiply(x12, x3)))));
  const auto inverse = multiply(multiply(x240, x12), x2);
  BytePlanes<Plane> result{};
  for (int k = 0; k < 8; ++k) {
    result.bit[k] = Plane{} - (0x63U >> k & 1);
    for (const int turn : {0, 4, 5, 6, 7}) result.bit[k] ^= inverse.bit[(k + turn) % 8];
  }
  return result;
}

}  // namespace secinfer
