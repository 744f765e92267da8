// For interpreters, whose registers are too many for a thread's own.
#pragma once

#include <platform/device.h>

namespace secinfer {

// A grid over some items, with global memory for each of its threads. It has fewer blocks if they need much.
class Workspace {
 public:
  Workspace(const Device& device, int64_t items, int64_t thread_bytes, int shared_bytes)
      : grid(limited(Grid::over(items, shared_bytes), thread_bytes)),
        memory_(device.allocate({grid.blocks, kBlockThreads, thread_bytes}, ScalarType::Byte)) {}

  template <class Element>
  Element* memory() const {
    return static_cast<Element*>(memory_.data_ptr());
  }

  const Grid grid;

 private:
  static Grid limited(Grid grid, int64_t thread_bytes) {
    constexpr int64_t kMostBytes = 1 << 28;
    grid.blocks = std::min<int64_t>(grid.blocks, divide_up(kMostBytes / kBlockThreads, thread_bytes + 1));
    return grid;
  }

  const Tensor memory_;
};

}  // namespace secinfer
