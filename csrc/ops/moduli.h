// The arguments of the ops on residues: int64 [..., moduli, count], and the list of those moduli.
#pragma once

#include "kernels/modular.h"
#include "ops/tensors.h"

namespace secinfer {
namespace {

inline std::vector<Modulus> read_moduli(const std::vector<int64_t>& moduli) {
  STD_TORCH_CHECK(!moduli.empty(), "there must be a modulus");
  for (const int64_t q : moduli)
    STD_TORCH_CHECK(q > 1 && q >> kMostModulusBits == 0, "a modulus must have from 2 to 60 bits");
  return {moduli.begin(), moduli.end()};
}

inline std::vector<int64_t> shape_of(const Tensor& tensor) {
  std::vector<int64_t> shape(tensor.dim());
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) shape[axis] = tensor.size(axis);
  return shape;
}

inline uint64_t* words_of(const Tensor& tensor) {
  check_dense(tensor, ScalarType::Long, "a tensor of words");
  return static_cast<uint64_t*>(tensor.data_ptr());
}

// Returns the count.
inline int64_t check_residues(const Tensor& x, const std::vector<Modulus>& moduli) {
  STD_TORCH_CHECK(x.dim() >= 2 && x.size(x.dim() - 2) == static_cast<int64_t>(moduli.size()),
                  "the residues do not match the moduli");
  STD_TORCH_CHECK(x.size(x.dim() - 1) > 0, "there must be a residue");
  return x.size(x.dim() - 1);
}

}  // namespace
}  // namespace secinfer
