#include "ops/tensors.h"

#include <new>

#include "ops/pages.h"

namespace secinfer {

Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) {
  // torch::stable::empty would look its op up by name and box its arguments, which a small stage feels.
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * std::max<int64_t>(shape[axis - 1], 1);
  const auto dtype = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(shape.size()), shape.data(), strides.data(), dtype,
                               aoti_torch_device_type_cpu(), -1, &handle) != AOTI_TORCH_SUCCESS)
    throw std::bad_alloc();
  Tensor tensor(handle);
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
