// Stands in for cuda/platform/device.h. The ops take CPU tensors, under torch.ops.secinfer_emulated.
#pragma once

#include "machine.h"

#define SECINFER_DEVICE_OPS(library) STABLE_TORCH_LIBRARY_IMPL(secinfer_emulated, CPU, library)

namespace secinfer {

class Device {
 public:
  explicit Device(const Tensor& tensor) : tensor_(tensor) {}

  template <class Element>
  const Element* read(const Tensor& tensor) const {
    readable_.push_back({tensor.data_ptr(), tensor.numel() * tensor.element_size()});
    return static_cast<const Element*>(tensor.data_ptr());
  }

  Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) const {
    Tensor tensor = torch::stable::new_empty(tensor_, shape, type);
    std::fill_n(static_cast<uint8_t*>(tensor.data_ptr()), tensor.numel() * tensor.element_size(),
                emulator::kJunk);
    return tensor;
  }

  template <class Element>
  const Element* upload(const Element* elements, int64_t /*count*/) const {
    return elements;
  }

  void clear(uint64_t* words, int64_t count) const { std::fill_n(words, count, 0); }

  template <class Job>
  void launch(void (*kernel)(Job), const Grid& grid, const Job& job) const {
    emulator::run(grid, readable_, [&] { kernel(job); });
  }

 private:
  const Tensor tensor_;
  mutable std::vector<emulator::Region> readable_;
};

}  // namespace secinfer
