#include "ops/tensors.h"

namespace secinfer {
namespace {

const void* draws_for(const std::optional<Tensor>& draws, const Tensor& input) {
  if (!draws) return nullptr;
  check_dense(*draws, input.scalar_type(), "draws");
  STD_TORCH_CHECK(draws->numel() == input.numel(), "there must be one draw an element");
  return draws->data_ptr();
}

Tensor rescale(const Tensor& input, const std::optional<Tensor>& rounding,
               const std::optional<Tensor>& blurring, int64_t shift, int64_t kept, int64_t blur, bool rectify,
               bool wide, const Tensor& out_of_range) {
  const int64_t word_bytes = check_ring(input, "input");
  check_dense(out_of_range, ScalarType::Bool, "out_of_range");
  STD_TORCH_CHECK(input.dim() == 2 && out_of_range.numel() == input.size(0), "there must be one flag a row");
  STD_TORCH_CHECK(std::min({shift, kept, blur}) >= 0 && std::max({shift, kept, blur}) < 8 * word_bytes,
                  "counts of bits must be within the word");
  STD_TORCH_CHECK(blurring.has_value() == (blur > 0), "blur and its draws go together");
  const int64_t samples = input.size(0), size = input.size(1);
  Tensor output = allocate({samples, size}, wide ? ScalarType::Long : ScalarType::Int);
  const RescaleJob job{input.data_ptr(),
                       draws_for(rounding, input),
                       draws_for(blurring, input),
                       output.data_ptr(),
                       wide ? 8 : 4,
                       shift,
                       kept,
                       blur,
                       rectify};
  const RingKernels& kernels = instruction_set().ring(word_bytes);
  auto* flags = static_cast<bool*>(out_of_range.data_ptr());

  in_parallel(samples * size, 1, [&](Span part) {
    while (part.begin < part.end) {
      const int64_t sample = part.begin / size, end = std::min(part.end, (sample + 1) * size);
      // Two threads may share a sample.
      if (kernels.rescale(job, {part.begin, end})) __atomic_store_n(flags + sample, true, __ATOMIC_RELAXED);
      part.begin = end;
    }
  });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("rescale", TORCH_BOX(&rescale));
}

}  // namespace secinfer
