// What every CPU op needs of torch: new tensors and threads.
#pragma once

#include "isa/kernels.h"
#include "ops/arguments.h"

namespace secinfer {

// An uninitialised CPU tensor.
Tensor allocate(const std::vector<int64_t>& shape, ScalarType type);

// Cache-line aligned memory that belongs to this thread, and is good until its next request.
void* thread_scratch(int64_t bytes);

// Calls work(Span) over [0, count) on torch's threads, where one item takes about `cycles` cycles.
// Exceptions lose their message in there, so validate first.
template <class Work>
void in_parallel(int64_t count, int64_t cycles, const Work& work) {
  constexpr int64_t kCyclesWorthAThread = 200'000;
  const int64_t grain = divide_up(kCyclesWorthAThread, std::max<int64_t>(cycles, 1));
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) { work(Span{begin, end}); });
}

}  // namespace secinfer
