// Linear maps on residue labels, shared among the threads.
#include "ops/tensors.h"
#include "residues/job.h"

namespace secinfer {
namespace {

void check_prime(int64_t prime) {
  STD_TORCH_CHECK(prime >= 2 && prime < kModuli, "a modulus must be from 2 to 127");
}

void convolve_digits(const Tensor& input, const Tensor& weights, const std::vector<int64_t>& geometry,
                     int64_t prime, const Tensor& output) {
  const Geometry g = read_geometry(geometry);
  const int64_t depth = g.kernel_height * g.kernel_width * (g.channels / g.groups),
                pixels = g.out_height * g.out_width;
  const int64_t quads = divide_up(depth, kDigitQuad),
                panels = divide_up(g.out_channels / g.groups, kDigitPanel);
  check_prime(prime);
  check_dense(input, ScalarType::Byte, "input");
  check_dense(weights, ScalarType::Byte, "weights");
  check_dense(output, ScalarType::Byte, "output");
  STD_TORCH_CHECK(input.dim() == 2 && input.size(1) == g.height * g.width * g.channels &&
                      output.numel() == input.size(0) * pixels * g.out_channels,
                  "input or output does not match the geometry");
  STD_TORCH_CHECK(weights.numel() == g.groups * panels * quads * kDigitPanel * kDigitQuad,
                  "weights do not match the geometry");
  const DigitConvJob job{g,
                         prime,
                         static_cast<const uint8_t*>(input.data_ptr()),
                         static_cast<const uint8_t*>(weights.data_ptr()),
                         static_cast<uint8_t*>(output.data_ptr()),
                         panels,
                         quads};
  const auto convolve = instruction_set().digits.convolve;
  const int64_t rows = input.size(0) * pixels;
  in_parallel(divide_up(rows, kDigitBlockRows) * g.groups, kDigitBlockRows * panels * (quads + 16),
              [&](Span items) {
                auto* patches = static_cast<uint8_t*>(thread_scratch(kDigitBlockRows * quads * kDigitQuad));
                for (int64_t item = items.begin; item < items.end; ++item) {
                  const int64_t first = item / g.groups * kDigitBlockRows;
                  convolve(job, {first, std::min(rows, first + kDigitBlockRows)}, item % g.groups, patches);
                }
              });
}

const uint8_t* check_matrix(const Tensor& tensor, int64_t rows, const char* name) {
  check_dense(tensor, ScalarType::Byte, name);
  STD_TORCH_CHECK(tensor.dim() == 2 && tensor.size(0) == rows, name, " must have a row for each modulus");
  return static_cast<const uint8_t*>(tensor.data_ptr());
}

// Sums `terms` rows for each modulus. term(t, row, scratch) gives a factor and `size` digits, and may put
// those in the scratch. Only the first term's digits may be the output's own.
template <class Term>
void sum_rows(const Tensor& moduli, int64_t terms, const Tensor& output, const Term& term) {
  const int64_t rows = moduli.numel();
  const uint8_t* primes = check_matrix(moduli, rows, "moduli");
  auto* out = const_cast<uint8_t*>(check_matrix(output, rows, "output"));
  std::for_each(primes, primes + rows, check_prime);
  STD_TORCH_CHECK(terms > 0, "a sum needs a term");
  const int64_t size = output.size(1);
  const auto add = instruction_set().digits.add;
  in_parallel(rows, terms * size, [&](Span part) {
    auto* zeros = static_cast<uint8_t*>(std::memset(thread_scratch(2 * size + 1), 0, size));
    for (int64_t row = part.begin; row < part.end; ++row) {
      for (int64_t t = 0; t < terms; ++t) {
        const auto [factor, digits] = term(t, row, zeros + size);
        add(t == 0 ? zeros : out + row * size, digits, factor, primes[row], size, out + row * size);
      }
    }
  });
}

void combine_digits(const std::vector<Tensor>& sources, const Tensor& factors, const Tensor& moduli,
                    const Tensor& output) {
  const int64_t rows = moduli.numel(), size = output.size(-1), terms = factors.size(-1);
  const uint8_t* all_factors = check_matrix(factors, rows, "factors");
  STD_TORCH_CHECK(terms == static_cast<int64_t>(sources.size()), "each source needs a factor");
  std::vector<std::pair<const uint8_t*, int64_t>> repeating;
  for (const Tensor& source : sources) {
    const uint8_t* digits = check_matrix(source, rows, "a source");
    STD_TORCH_CHECK(source.size(1) > 0 && size % source.size(1) == 0,
                    "a source must repeat to fill the output");
    repeating.emplace_back(digits, source.size(1));
  }
  sum_rows(moduli, terms, output, [&](int64_t t, int64_t row, uint8_t* scratch) {
    const auto [all_digits, length] = repeating[t];
    const uint8_t* digits = all_digits + row * length;
    if (length < size) {
      digits = static_cast<const uint8_t*>(std::memcpy(scratch, digits, length));
      for (int64_t done = length; done < size; done *= 2)
        std::memcpy(scratch + done, scratch, std::min(done, size - done));
    }
    return std::pair(all_factors[row * terms + t], digits);
  });
}

// Neighbours that come from neighbours, or from nowhere if `from` is negative.
struct Run {
  int64_t from, length;
};

void gather_digits(const Tensor& source, const Tensor& index, const Tensor& moduli, const Tensor& output) {
  const uint8_t* digits = check_matrix(source, moduli.numel(), "source");
  check_dense(index, ScalarType::Int, "index");
  STD_TORCH_CHECK(index.dim() == 2 && index.size(1) == output.size(-1), "index does not match the output");
  const int64_t terms = index.size(0), size = index.size(1), source_size = source.size(1);
  const auto* positions = static_cast<const int32_t*>(index.data_ptr());
  std::vector<std::vector<Run>> runs(terms);
  for (std::vector<Run>& term : runs) {
    for (const int32_t* end = positions + size; positions < end; ++positions) {
      const int64_t from = *positions >= 0 && *positions < source_size ? *positions : -1;
      if (term.empty() || from != (term.back().from < 0 ? -1 : term.back().from + term.back().length)) {
        term.push_back({from, 0});
      }
      ++term.back().length;
    }
  }
  sum_rows(moduli, terms, output, [&](int64_t t, int64_t row, uint8_t* scratch) {
    const uint8_t* in = digits + row * source_size;
    uint8_t* to = scratch;
    for (const auto [from, length] : runs[t]) {
      if (length == 1) {
        *to = from < 0 ? 0 : in[from];
      } else {
        from < 0 ? std::memset(to, 0, length) : std::memcpy(to, in + from, length);
      }
      to += length;
    }
    return std::pair(1, scratch);
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def("convolve_digits(Tensor input, Tensor weights, int[] geometry, int prime, Tensor(a!) output) -> ()");
  m.def("combine_digits(Tensor[] sources, Tensor factors, Tensor moduli, Tensor(a!) output) -> ()");
  m.def("gather_digits(Tensor source, Tensor index, Tensor moduli, Tensor(a!) output) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("convolve_digits", TORCH_BOX(&convolve_digits));
  m.impl("combine_digits", TORCH_BOX(&combine_digits));
  m.impl("gather_digits", TORCH_BOX(&gather_digits));
}

}  // namespace secinfer
