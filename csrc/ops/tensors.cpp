#include "ops/tensors.h"

namespace secinfer {

Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) {
  return torch::stable::empty(shape, type, std::nullopt,
                              torch::stable::Device(torch::stable::DeviceType::CPU));
}

}  // namespace secinfer
