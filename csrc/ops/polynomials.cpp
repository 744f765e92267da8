// Polynomials modulo X^degree + 1, as residues in SEAL's layout: transforms, products and noise.
#include "ops/moduli.h"
#include "ops/transform_tables.h"

namespace secinfer {
namespace {

constexpr int64_t kTransformCycles = 12;  // for each coefficient

Tensor transform(const Tensor& x, const std::vector<int64_t>& primes, bool inverse) {
  const std::vector<Modulus> moduli = read_moduli(primes);
  const int64_t degree = check_residues(x, moduli);
  const std::vector<TransformTable> tables = transform_tables(moduli, degree);
  const TransformKernels& kernels = *instruction_set().vector.transform;
  Tensor output = allocate(shape_of(x), ScalarType::Long);
  const uint64_t* in = words_of(x);
  uint64_t* out = words_of(output);
  in_parallel(x.numel() / degree, degree * kTransformCycles, [&, degree](Span rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      uint64_t* values = out + row * degree;
      std::copy_n(in + row * degree, degree, values);
      const TransformTable& table = tables[row % tables.size()];
      inverse ? kernels.inverse(table, values) : kernels.forward(table, values, degree, true);
    }
  });
  return output;
}

// This many products of a residue and a value below 16q, and one more residue, fit 128 bits.
constexpr int64_t kTermsAtOnce = 16;

// sums = (first ? 0 : sums) + the sum over t of x[t * stride] * weights[t * degree], element by element.
void accumulate(Modulus m, const uint64_t* x, int64_t stride, const uint64_t* weights, int64_t terms,
                int64_t degree, bool first, uint64_t* sums) {
  constexpr int64_t kStrip = 512;
  const int64_t strip = std::min(kStrip, degree);
  Wide wide[kStrip];
  for (int64_t at = 0; at < degree; at += strip) {
    for (int64_t i = 0; i < strip; ++i) wide[i] = first ? 0 : sums[at + i];
    int64_t term = 0;
    for (; term + 1 < terms; term += 2) {
      const uint64_t *a = x + term * stride + at, *b = weights + term * degree + at;
      for (int64_t i = 0; i < strip; ++i) wide[i] += Wide{a[i]} * b[i] + Wide{a[i + stride]} * b[i + degree];
    }
    if (term < terms) {
      const uint64_t *a = x + term * stride + at, *b = weights + term * degree + at;
      for (int64_t i = 0; i < strip; ++i) wide[i] += Wide{a[i]} * b[i];
    }
    for (int64_t i = 0; i < strip; ++i) sums[at + i] = m.of_wide(wide[i]);
  }
}

// The least power of two above every position.
int64_t length_for(const Tensor& positions, int64_t degree) {
  const uint64_t* places = words_of(positions);
  int64_t length = kLeastDegree;
  for (int64_t i = 0, count = positions.numel(); i < count; ++i) {
    STD_TORCH_CHECK(places[i] < static_cast<uint64_t>(degree), "a position must be below the degree");
    while (static_cast<int64_t>(places[i]) >= length) length *= 2;
  }
  return length;
}

Tensor multiply_accumulate(const Tensor& x, const Tensor& weights, const Tensor& positions,
                           const std::vector<int64_t>& primes) {
  const std::vector<Modulus> moduli = read_moduli(primes);
  const int64_t degree = check_residues(x, moduli), count = x.size(x.dim() - 2);
  STD_TORCH_CHECK(x.dim() == 4 && weights.dim() == 3 && x.size(1) > 0 && weights.size(1) == x.size(1) &&
                      weights.size(2) == positions.numel(),
                  "the weights do not match the polynomials and the positions");
  const int64_t rows = x.size(0), terms = x.size(1), outputs = weights.size(0), size = weights.size(2);
  const int64_t length = length_for(positions, degree);
  const std::vector<TransformTable> tables = transform_tables(moduli, degree);
  const TransformKernels& kernels = *instruction_set().vector.transform;
  Tensor output = allocate({rows, outputs, count, degree}, ScalarType::Long);
  const uint64_t *in = words_of(x), *given = words_of(weights), *places = words_of(positions);
  uint64_t* out = words_of(output);

  in_parallel(outputs * count, terms * degree * kTransformCycles, [&, size, degree](Span items) {
    auto* scratch = static_cast<uint64_t*>(thread_scratch(kTermsAtOnce * degree * 8));
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t prime = item / outputs, column = item % outputs;
      const Modulus m = moduli[prime];
      for (int64_t first = 0; first < terms; first += kTermsAtOnce) {
        const int64_t some = std::min(kTermsAtOnce, terms - first);
        for (int64_t term = 0; term < some; ++term) {
          uint64_t* polynomial = scratch + term * degree;
          const uint64_t* values = given + (column * terms + first + term) * size;
          std::fill_n(polynomial, length, 0);
          for (int64_t i = 0; i < size; ++i)
            polynomial[places[i]] = m.of_signed(static_cast<int64_t>(values[i]));
          kernels.forward(tables[prime], polynomial, length, false);
        }
        for (int64_t row = 0; row < rows; ++row) {
          accumulate(m, in + ((row * terms + first) * count + prime) * degree, count * degree, scratch, some,
                     degree, first == 0, out + ((row * outputs + column) * count + prime) * degree);
        }
      }
    }
  });
  return output;
}

Tensor multiply_add(const Tensor& x, const Tensor& y, const Tensor& z, const std::vector<int64_t>& given) {
  const std::vector<Modulus> moduli = read_moduli(given);
  const int64_t size = check_residues(x, moduli);
  STD_TORCH_CHECK(shape_of(z) == shape_of(x) && y.dim() == 2 && check_residues(y, moduli) == size,
                  "the shapes do not match");
  Tensor output = allocate(shape_of(x), ScalarType::Long);
  const uint64_t *xs = words_of(x), *ys = words_of(y), *zs = words_of(z);
  uint64_t* out = words_of(output);
  in_parallel(x.numel() / size, size * 8, [=, &moduli](Span rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Modulus m = moduli[row % moduli.size()];
      const uint64_t* factors = ys + row % moduli.size() * size;
      for (int64_t i = 0, at = row * size; i < size; ++i, ++at)
        out[at] = m.of_wide(Wide{xs[at] + m.q} * factors[i] + zs[at]);
    }
  });
  return output;
}

Tensor to_residues(const Tensor& integers, const std::vector<int64_t>& given) {
  const std::vector<Modulus> moduli = read_moduli(given);
  STD_TORCH_CHECK(integers.dim() == 3 && integers.size(1) > 0, "integers must be [rows, words, count]");
  const int64_t words = integers.size(1), size = integers.size(2);
  const auto count = static_cast<int64_t>(moduli.size());
  Tensor output = allocate({integers.size(0), count, size}, ScalarType::Long);
  const uint64_t* in = words_of(integers);
  uint64_t* out = words_of(output);
  in_parallel(integers.size(0) * count, size * words * 6, [=, &moduli](Span rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Modulus m = moduli[row % count];
      const uint64_t* digits = in + (row / count * words + words - 1) * size;
      uint64_t* result = out + row * size;
      for (int64_t i = 0; i < size; ++i) result[i] = m.of_signed(static_cast<int64_t>(digits[i]));
      for (int64_t word = 1; word < words; ++word) {
        digits -= size;
        for (int64_t i = 0; i < size; ++i) result[i] = m.of_wide(Wide{result[i]} << 64 | digits[i]);
      }
    }
  });
  return output;
}

// The ones among the low 21 bits of the first half, less those of the second.
uint64_t centred_binomial(uint64_t x) {
  x &= 0x001fffff001fffff;
  x -= x >> 1 & 0x5555555555555555;
  x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
  x = (x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f;
  x += (x >> 8) + (x >> 16);
  return (x & 0xff) - (x >> 32 & 0xff);
}

Tensor small_noise(const Tensor& random, bool ternary) {
  Tensor output = allocate(shape_of(random), ScalarType::Long);
  const uint64_t* in = words_of(random);
  uint64_t* out = words_of(output);
  in_parallel(random.numel(), 4, [=](Span part) {
    if (ternary) {
      for (int64_t i = part.begin; i < part.end; ++i) out[i] = high_word(Wide{in[i]} * 3) - 1;
    } else {
      for (int64_t i = part.begin; i < part.end; ++i) out[i] = centred_binomial(in[i]);
    }
  });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("transform", TORCH_BOX(&transform));
  m.impl("multiply_accumulate", TORCH_BOX(&multiply_accumulate));
  m.impl("multiply_add", TORCH_BOX(&multiply_add));
  m.impl("to_residues", TORCH_BOX(&to_residues));
  m.impl("small_noise", TORCH_BOX(&small_noise));
}

}  // namespace secinfer
