// What every op needs of torch: checks, new tensors and threads.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <vector>

#include "isa/kernels.h"

namespace secinfer {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline int64_t divide_up(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

inline void check_dense(const Tensor& tensor, ScalarType type, const char* name) {
  STD_TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), name, " must be a contiguous CPU tensor");
  STD_TORCH_CHECK(tensor.scalar_type() == type, name, " has the wrong dtype");
}

// Returns the bytes in a word.
inline int64_t check_ring(const Tensor& tensor, const char* name) {
  const bool wide = tensor.scalar_type() == ScalarType::Long;
  check_dense(tensor, wide ? ScalarType::Long : ScalarType::Int, name);
  return wide ? 8 : 4;
}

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
