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

  // A copy of some of the CPU's memory, for the kernels that this object launches. It does not wait for them.
  template <class Element>
  const Element* upload(const Element* elements, int64_t count) const {
    const int64_t bytes = count * sizeof(Element);
    void* copy = uploads_.emplace_back(allocate({bytes}, ScalarType::Byte)).data_ptr();
    if (bytes) check(cudaMemcpyAsync(copy, elements, bytes, cudaMemcpyHostToDevice, stream()));
    return static_cast<const Element*>(copy);
  }

  void clear(uint64_t* words, int64_t count) const {
    if (count) check(cudaMemsetAsync(words, 0, count * sizeof *words, stream()));
  }

  // Queues the kernel on torch's current stream.
  template <class Job>
  void launch(void (*kernel)(Job), const Grid& grid, const Job& job) const {
    if (grid.blocks == 0) return;
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
    kernel<<<grid.blocks, kBlockThreads, grid.shared_bytes, stream()>>>(job);
    check(cudaGetLastError());
  }

 private:
  cudaStream_t stream() const {
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor_.get_device_index(), &stream));
    return static_cast<cudaStream_t>(stream);
  }

  static void check(cudaError_t status) {
    STD_TORCH_CHECK(status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status));
  }

  const Tensor tensor_;
  const torch::stable::accelerator::DeviceGuard guard_;
  mutable std::vector<Tensor> uploads_;
};

}  // namespace secinfer
