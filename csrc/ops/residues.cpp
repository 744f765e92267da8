// Gates and linear layers on residue labels, shared among the threads.
#include "ops/pages.h"
#include "ops/tensors.h"
#include "residues/arguments.h"

namespace secinfer {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param): a GPU's launch changes its copy
void run_on_threads(ResidueJob job, const Tensor& /*gates*/, const Tensor& /*functions*/,
                    const Tensor& /*table*/) {
  const GateJob& layer = job.layer;
  if (job.offsets) prefer_huge_pages(layer.table, layer.tiles * layer.rows * kTableRowBytes);
  const auto run = instruction_set().crypto.run_residues;
  constexpr int64_t kGateCycles = 256;
  in_parallel(layer.tiles, kGateCycles * (job.length + (job.offsets ? layer.rows : 0)), [&](Span tiles) {
    run(job, tiles, thread_scratch(job.words * kTableTile * int64_t{sizeof(uint16_t)}));
  });
}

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

void reduce_digits(const Tensor& words, int64_t prime, const Tensor& output) {
  check_prime(prime);
  check_dense(words, ScalarType::Int, "words");
  check_dense(output, ScalarType::Byte, "output");
  STD_TORCH_CHECK(words.numel() == output.numel(), "output does not match the words");
  const auto reduce = instruction_set().digits.reduce;
  const auto* in = static_cast<const uint32_t*>(words.data_ptr());
  auto* out = static_cast<uint8_t*>(output.data_ptr());
  in_parallel(words.numel(), 1,
              [&](Span part) { reduce(in + part.begin, part.end - part.begin, prime, out + part.begin); });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def(
      "residue_gates(Tensor? offsets, Tensor functions, Tensor gates, Tensor round_keys, int first_tweak, "
      "Tensor(a!) table, int first, int elements, Tensor? index, Tensor? wires_in, Tensor? residues_in, "
      "Tensor(b!)? wires_out, Tensor(c!)? residues_out) -> ()");
  m.def("convolve_digits(Tensor input, Tensor weights, int[] geometry, int prime, Tensor(a!) output) -> ()");
  m.def("reduce_digits(Tensor words, int prime, Tensor(a!) output) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("residue_gates", TORCH_BOX(&ResidueOp<run_on_threads>::run));
  m.impl("convolve_digits", TORCH_BOX(&convolve_digits));
  m.impl("reduce_digits", TORCH_BOX(&reduce_digits));
}

}  // namespace secinfer
