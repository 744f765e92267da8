// Moves and sums elements by a public index.
#include <platform/device.h>

#include "items.h"

namespace secinfer {
namespace {

template <class Word>
struct GatherJob {
  const Word* input;
  const int32_t* index;
  Word* output;
  int64_t samples, in_size, terms, size;
};

template <class Word>
SECINFER_KERNEL gather_elements(const GatherJob<Word> job) {
  for_each_item(job.samples * job.size, [&](int64_t item) {
    const Word* sample = job.input + item / job.size * job.in_size;
    Word sum = 0;
    for (int64_t t = 0; t < job.terms; ++t) {
      const int32_t at = job.index[t * job.size + item % job.size];
      if (at >= 0 && at < job.in_size) sum += sample[at];
    }
    job.output[item] = sum;
  });
}

template <class Word>
Tensor gather_words(const Tensor& input, const Tensor& index) {
  const Device device(input);
  const int64_t samples = input.size(0), size = index.size(1);
  Tensor output = device.allocate({samples, size}, input.scalar_type());
  device.launch(gather_elements<Word>, Grid::over(samples * size),
                {device.read<Word>(input), device.read<int32_t>(index), static_cast<Word*>(output.data_ptr()),
                 samples, input.size(1), index.size(0), size});
  return output;
}

Tensor gather(const Tensor& input, const Tensor& index) {
  return check_gather(input, index) == 8 ? gather_words<uint64_t>(input, index)
                                         : gather_words<uint32_t>(input, index);
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("gather", TORCH_BOX(&gather));
}

}  // namespace secinfer
