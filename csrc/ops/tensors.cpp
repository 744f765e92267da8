#include "ops/tensors.h"

#include "ops/pages.h"

namespace secinfer {

Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) {
  Tensor tensor =
      torch::stable::empty(shape, type, std::nullopt, torch::stable::Device(torch::stable::DeviceType::CPU));
  prefer_huge_pages(tensor.data_ptr(), tensor.numel() * static_cast<int64_t>(tensor.element_size()));
  return tensor;
}

void* thread_scratch(int64_t bytes) {
  struct alignas(64) Line {
    uint8_t bytes[64];
  };
  thread_local std::vector<Line> lines;
#if defined(__SANITIZE_ADDRESS__)
  lines = std::vector<Line>();  // or an overrun would land unseen in what a larger job has left
#endif
  lines.resize(std::max<size_t>(lines.size(), divide_up(bytes, sizeof(Line))));
  return lines.data();
}

}  // namespace secinfer
