// The sender's secret in oblivious transfer: the difference between the two keys of every transfer.
#pragma once

#include "ops/tensors.h"

namespace secinfer {

inline const uint64_t* read_offset(const Tensor& offset) {
  check_dense(offset, ScalarType::Long, "offset");
  STD_TORCH_CHECK(offset.numel() == 2, "an offset has two words");
  return static_cast<const uint64_t*>(offset.data_ptr());
}

}  // namespace secinfer
