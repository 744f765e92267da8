// The host's side of a CUDA op: the device guard, torch's allocator and stream, and checked launches.
//
// Only the headers in this folder name CUDA itself. tests/cuda/emulator stands in for them, and so runs
// every other file of cuda/ on the CPU. Include them with angle brackets, or it cannot.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include "grid.h"

#define SECINFER_DEVICE_OPS(library) STABLE_TORCH_LIBRARY_IMPL(secinfer, CUDA, library)

namespace secinfer {

// Makes a tensor's GPU the current one for as long as it lives.
class Device {
 public:
  explicit Device(const Tensor& tensor) : tensor_(tensor), guard_(tensor.get_device_index()) {
    STD_TORCH_CHECK(tensor.is_cuda(), "an op's tensors must all be on one device");
  }

  template <class Element>
  const Element* read(const Tensor& tensor) const {
    STD_TORCH_CHECK(tensor.is_cuda() && tensor.get_device_index() == tensor_.get_device_index(),
                    "an op's tensors must all be on one device");
    return static_cast<const Element*>(tensor.data_ptr());
  }

  // Uninitialised, and aligned for any access.
  Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) const {
    try {
      return torch::stable::new_empty(tensor_, shape, type);
    } catch (const std::runtime_error&) {
      // The stable ABI drops the reason. Unless an earlier kernel has failed, there is only one.
      check(cudaDeviceSynchronize());
      throw std::runtime_error("CUDA out of memory for an op's result");
    }
  }

  // Queues the kernel on torch's current stream.
  template <class Job>
  void launch(void (*kernel)(Job), const Grid& grid, const Job& job) const {
    if (grid.blocks == 0) return;
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor_.get_device_index(), &stream));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
    kernel<<<grid.blocks, kBlockThreads, grid.shared_bytes, static_cast<cudaStream_t>(stream)>>>(job);
    check(cudaGetLastError());
  }

 private:
  static void check(cudaError_t status) {
    STD_TORCH_CHECK(status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status));
  }

  const Tensor tensor_;
  const torch::stable::accelerator::DeviceGuard guard_;
};

}  // namespace secinfer
