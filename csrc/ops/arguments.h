// The checks of an op's arguments that are the same on every device.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "jobs.h"

namespace secinfer {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline int64_t divide_up(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

inline void check_dense(const Tensor& tensor, ScalarType type, const char* name) {
  STD_TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
  STD_TORCH_CHECK(tensor.scalar_type() == type, name, " has the wrong dtype");
}

// Returns the bytes in a word.
inline int64_t check_ring(const Tensor& tensor, const char* name) {
  const bool wide = tensor.scalar_type() == ScalarType::Long;
  check_dense(tensor, wide ? ScalarType::Long : ScalarType::Int, name);
  return wide ? 8 : 4;
}

inline void check_round_keys(const Tensor& round_keys) {
  check_dense(round_keys, ScalarType::Byte, "round_keys");
  STD_TORCH_CHECK(round_keys.numel() == kRoundKeyBytes, "round_keys must come from expand_key");
}

// Returns the bytes from one row's key to the next.
inline int64_t check_digest(const Tensor& words, const Tensor& round_keys) {
  check_ring(words, "words");
  STD_TORCH_CHECK(words.dim() == 2, "words must be a matrix");
  check_dense(round_keys, ScalarType::Byte, "round_keys");
  if (round_keys.numel() == kRoundKeyBytes) return 0;
  STD_TORCH_CHECK(round_keys.numel() == words.size(0) * kRoundKeyBytes,
                  "round_keys must be one key, or one for each row");
  return kRoundKeyBytes;
}

// Returns the bytes in a word.
inline int64_t check_gather(const Tensor& input, const Tensor& index) {
  check_dense(index, ScalarType::Int, "index");
  STD_TORCH_CHECK(input.dim() == 2 && index.dim() == 2, "input and index must be matrices");
  return check_ring(input, "input");
}

inline Geometry read_geometry(const std::vector<int64_t>& fields) {
  Geometry g{};
  STD_TORCH_CHECK(fields.size() * sizeof(int64_t) == sizeof g, "a geometry has 15 fields");
  std::memcpy(&g, fields.data(), sizeof g);
  Geometry positive = g;
  positive.padding_above = positive.padding_left = 1;
  int64_t sizes[15];
  std::memcpy(sizes, &positive, sizeof g);
  STD_TORCH_CHECK(*std::min_element(sizes, sizes + 15) > 0, "a geometry's sizes and steps must be positive");
  STD_TORCH_CHECK(g.channels % g.groups == 0 && g.out_channels % g.groups == 0,
                  "groups must divide channels");
  return g;
}

inline void check_bias(const std::optional<Tensor>& bias, ScalarType type, const Geometry& g) {
  if (!bias) return;
  check_dense(*bias, type, "bias");
  STD_TORCH_CHECK(bias->numel() == g.out_channels, "bias does not match the geometry");
}

// All but the weights, which each device lays out in its own way. Returns the bytes in a word.
inline int64_t check_conv(const Tensor& input, const std::optional<Tensor>& bias, const Geometry& g) {
  const int64_t word_bytes = check_ring(input, "input");
  STD_TORCH_CHECK(input.dim() == 2 && input.size(1) == g.height * g.width * g.channels,
                  "input does not match the geometry");
  check_bias(bias, input.scalar_type(), g);
  return word_bytes;
}

}  // namespace secinfer
