// The transform's table for each prime and degree, made once. It has SEAL's root: the least one.
#pragma once

#include <map>
#include <mutex>

#include "kernels/transform_table.h"
#include "ops/moduli.h"

namespace secinfer {
namespace {

inline uint64_t least_root(const Modulus& m, int64_t degree) {
  constexpr uint64_t kBasesTried = 1000;  // modulo a prime, half of all bases serve
  for (uint64_t base = 2; (m.q - 1) % (2 * degree) == 0 && base < kBasesTried; ++base) {
    uint64_t root = m.power(base, (m.q - 1) / (2 * degree)), least = root;
    if (m.power(root, degree) != m.q - 1) continue;
    const uint64_t square = m.product(root, root);
    for (int64_t i = 0; i < degree; ++i) least = std::min(least, root = m.product(root, square));
    return least;
  }
  STD_TORCH_CHECK(false, "a modulus must be a prime that is 1 modulo twice the degree");
}

class StoredTable {
 public:
  StoredTable(const Modulus& m, int64_t degree) : words_(6 * degree) {
    const uint64_t root = least_root(m, degree);
    const Factor scale(m.inverse(degree), m.q);
    table_ = {
        m.q,         degree,        fill(m, degree, root, 0), fill(m, degree, m.inverse(root), 3 * degree),
        scale.value, scale.quotient};
  }

  const TransformTable& table() const { return table_; }

 private:
  RootTable fill(const Modulus& m, int64_t degree, uint64_t root, int64_t at) {
    const int64_t half = degree / 2;
    uint64_t *values = words_.data() + at, *quotients = values + 3 * half, power = 1;
    for (int64_t i = 0; i < degree; ++i, power = m.product(power, root)) {
      int64_t reversed = 0;
      for (int64_t bit = 1; bit < degree; bit *= 2) reversed = 2 * reversed + ((i & bit) != 0 ? 1 : 0);
      const uint64_t quotient = Factor(power, m.q).quotient;
      if (reversed < half) values[reversed] = power, quotients[reversed] = quotient;
      const int64_t as_half = (1 + reversed % 2) * half + reversed / 2;
      values[as_half] = power, quotients[as_half] = quotient;
    }
    return {{values, values + half, values + degree}, {quotients, quotients + half, quotients + degree}};
  }

  std::vector<uint64_t> words_;
  TransformTable table_{};
};

inline std::vector<TransformTable> transform_tables(const std::vector<Modulus>& moduli, int64_t degree) {
  STD_TORCH_CHECK(degree >= kLeastDegree && (degree & (degree - 1)) == 0,
                  "the degree must be a power of two, from 16");
  static std::mutex mutex;
  static std::map<std::pair<uint64_t, int64_t>, StoredTable> known;
  const std::scoped_lock lock(mutex);
  std::vector<TransformTable> tables;
  tables.reserve(moduli.size());
  for (const Modulus& m : moduli)
    tables.push_back(known.try_emplace({m.q, degree}, m, degree).first->second.table());
  return tables;
}

}  // namespace
}  // namespace secinfer
