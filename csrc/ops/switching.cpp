// Modulus switching between a product of primes and 2^bits, whose values travel packed end to end.
#include "ops/moduli.h"

namespace secinfer {
namespace {

constexpr int64_t kMostBits = 96;

int64_t words_for(int64_t count, int64_t bits) {
  STD_TORCH_CHECK(bits > 0 && bits <= kMostBits && count > 0, "the count and the bits must be in range");
  return divide_up(count * bits, 64);
}

class BitWriter {
 public:
  explicit BitWriter(uint64_t* to) : next_(to) {}

  // The value fits that many bits, at most 64.
  SECINFER_INLINE void put(uint64_t value, int64_t bits) {
    pending_ |= value << held_;
    held_ += bits;
    if (held_ < 64) return;
    *next_++ = pending_;
    held_ -= 64;
    pending_ = value >> 1 >> (bits - held_ - 1);
  }

  void finish() {
    if (held_ > 0) *next_ = pending_;
  }

 private:
  uint64_t* next_;
  uint64_t pending_ = 0;
  int64_t held_ = 0;
};

// At most 64 bits, from bit `at` on.
SECINFER_INLINE uint64_t take_bits(const uint64_t* words, int64_t at, int64_t bits) {
  const uint64_t low = words[at >> 6] >> (at & 63), high = words[(at + bits - 1) >> 6] << 1 << (~at & 63);
  return (low | high) & ~uint64_t{0} >> (64 - bits);
}

// By the Chinese remainder theorem, x / q modulo 1 is the sum of each residue times one of these: the
// inverse of the other primes, over this prime. It has 192 bits after the point.
struct Share {
  Wide high = 0;
  uint64_t low = 0;

  Share(const std::vector<Modulus>& moduli, const Modulus& m) {
    uint64_t others = 1;
    for (const Modulus& other : moduli)
      if (&other != &m) others = m.product(others, other.q);
    Wide remainder = m.inverse(others);
    for (int word = 0; word < 3; ++word) {
      high = high << 64 | low;
      low = static_cast<uint64_t>((remainder << 64) / m.q);
      remainder = (remainder << 64) % m.q;
    }
  }
};

Tensor switch_down(const Tensor& x, const std::vector<int64_t>& primes, int64_t bits) {
  const std::vector<Modulus> moduli = read_moduli(primes);
  const int64_t size = check_residues(x, moduli), words = words_for(size, bits);
  STD_TORCH_CHECK(x.dim() == 3, "x must be [rows, primes, count]");
  const int64_t count = x.size(1), low_bits = std::max<int64_t>(bits - 64, 0);
  std::vector<Share> shares;
  shares.reserve(count);
  for (const Modulus& m : moduli) shares.emplace_back(moduli, m);
  Tensor output = allocate({x.size(0), words}, ScalarType::Long);
  const uint64_t* in = words_of(x);
  uint64_t* out = words_of(output);
  in_parallel(x.size(0), size * count * 10, [=, &moduli, &shares](Span rows) {
    auto* fractions = static_cast<Wide*>(thread_scratch(size * 16));
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::fill_n(fractions, size, Wide{1} << (127 - bits));
      for (int64_t prime = 0; prime < count; ++prime) {
        const uint64_t q = moduli[prime].q, *values = in + (row * count + prime) * size;
        const Share share = shares[prime];
        for (int64_t i = 0; i < size; ++i) {
          const uint64_t residue = fold(fold(values[i] + q, 2 * q), q);
          fractions[i] += residue * share.high + high_word(Wide{residue} * share.low);
        }
      }
      BitWriter writer(out + row * words);
      for (int64_t i = 0; i < size; ++i) {
        if (low_bits > 0) writer.put(static_cast<uint64_t>(fractions[i]) >> (64 - low_bits), low_bits);
        writer.put(high_word(fractions[i]) >> (64 - bits + low_bits), bits - low_bits);
      }
      writer.finish();
    }
  });
  return output;
}

// round(v q / 2^bits) is (v q + half - r) / 2^bits, where r is (v q + half) modulo 2^bits. Modulo each
// prime the first term vanishes.
Tensor switch_up(const Tensor& packed, const std::vector<int64_t>& primes, int64_t bits, int64_t size) {
  const std::vector<Modulus> moduli = read_moduli(primes);
  const int64_t words = words_for(size, bits), low_bits = std::min<int64_t>(bits, 64);
  STD_TORCH_CHECK(packed.dim() == 2 && packed.size(1) == words, "the words do not match the count");
  const auto count = static_cast<int64_t>(moduli.size());
  Wide q = 1;
  for (const Modulus& m : moduli) q *= m.q;
  const Wide half = Wide{1} << (bits - 1), mask = 2 * half - 1;
  Tensor output = allocate({packed.size(0), count, size}, ScalarType::Long);
  const uint64_t* in = words_of(packed);
  uint64_t* out = words_of(output);
  in_parallel(packed.size(0) * count, size * 16, [=, &moduli](Span rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Modulus m = moduli[row % count];
      const uint64_t halved = (m.q + 1) / 2, unit = m.q - m.power(halved, bits);
      const Factor low(unit, m.q), high(m.product(unit, m.radix.value), m.q);
      const uint64_t* from = in + row / count * words;
      uint64_t* to = out + row * size;
      for (int64_t i = 0; i < size; ++i) {
        Wide v = take_bits(from, i * bits, low_bits);
        if (bits > 64) v |= Wide{take_bits(from, i * bits + 64, bits - 64)} << 64;
        const Wide r = (v * q + half) & mask;
        uint64_t sum = halved + low.times(static_cast<uint64_t>(r), m.q);
        if (bits > 64) sum = m.of_word(sum + high.times(high_word(r), m.q));
        to[i] = fold(fold(sum, 2 * m.q), m.q);
      }
    }
  });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("switch_down", TORCH_BOX(&switch_down));
  m.impl("switch_up", TORCH_BOX(&switch_up));
}

}  // namespace secinfer
