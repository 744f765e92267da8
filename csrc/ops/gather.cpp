#include "ops/tensors.h"

namespace secinfer {
namespace {

Tensor gather(const Tensor& input, const Tensor& index) {
  const int64_t word_bytes = check_gather(input, index);
  const int64_t samples = input.size(0), in_size = input.size(1), terms = index.size(0), size = index.size(1);
  Tensor output = allocate({samples, size}, input.scalar_type());

  const auto* in = static_cast<const uint8_t*>(input.data_ptr());
  const auto* positions = static_cast<const int32_t*>(index.data_ptr());
  auto* out = static_cast<uint8_t*>(output.data_ptr());
  const RingKernels& kernels = instruction_set().ring(word_bytes);
  // Every sample takes its turn at one part of the index while that is in cache.
  constexpr int64_t kPart = 4096;
  in_parallel(divide_up(size, kPart) * samples, std::min(size, kPart) * terms, [&](Span items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t sample = item % samples, first = item / samples * kPart;
      kernels.gather(in + sample * in_size * word_bytes, in_size, positions, terms, size,
                     {first, std::min(size, first + kPart)}, out + sample * size * word_bytes);
    }
  });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("gather", TORCH_BOX(&gather));
}

}  // namespace secinfer
