// What the garbling ops ask of the kernels, as plain data that either device can read.
#pragma once

#include <cstdint>

#include "macros.h"

namespace secinfer {

// A Boolean label is one block, whose lowest bit is its colour. A label modulo 2^k has as many digits as a
// block has bits, and a kernel holds it as k blocks: its bit planes, lowest first.
constexpr int kLabelDigits = 128;
constexpr int kLabelBytes = kLabelDigits / 8;
constexpr int kMostPlanes = 64;
constexpr int kMostWires = 384;

// Tables are [tiles, rows, kTableTile] blocks on every device and instruction set.
constexpr int kTableTile = 16;
constexpr int kTableRowBytes = kTableTile * kLabelBytes;

// As secinfer.ops.garbling.Gate, which says what each does.
enum class GateKind : int32_t {
  kLoad,
  kStore,
  kPublic,
  kXor,
  kNot,
  kAnd,
  kHash,
  kLoadLabel,
  kClearLabel,
  kStoreLabel,
  kPlane,
  kAdd,
  kSubtract,
};

struct Gate {
  GateKind kind;
  int32_t wire, a, b;
};

// One program for the elements from `first` on, as far as the table's tiles or the tensors reach.
struct GateJob {
  const Gate* gates;
  int64_t length;
  const uint8_t* round_keys;
  const uint8_t* offset;  // kMostPlanes blocks, or null for the evaluator
  uint64_t first_tweak;

  uint8_t* table;
  int64_t tiles, rows;
  int64_t first, elements;

  const void* digits_in;  // [kLabelDigits, elements]
  void* digits_out;
  int64_t in_word_bytes, out_word_bytes;
  const uint8_t* wires_in;  // [wires, wires_in_size] blocks
  int64_t wires_in_size;
  uint8_t* wires_out;    // [wires, elements] blocks
  const int32_t* index;  // [rows, elements]
};

SECINFER_INLINE int table_rows(const Gate& gate) {
  if (gate.kind == GateKind::kAdd || gate.kind == GateKind::kSubtract) return gate.b - gate.a - 1;
  return gate.kind == GateKind::kAnd ? 2 : 0;
}

// The element's block in the first row.
SECINFER_INLINE uint8_t* table_column(const GateJob& job, int64_t element) {
  const int64_t at = element - job.first;
  return job.table + at / kTableTile * job.rows * kTableRowBytes + at % kTableTile * kLabelBytes;
}

SECINFER_INLINE int32_t index_at(const GateJob& job, int index_row, int64_t element) {
  return job.index[index_row * job.elements + element];
}

// Null where the index, which is public, points outside the input. That reads the label of a public zero.
SECINFER_INLINE const uint8_t* wire_source(const GateJob& job, int number, int index_row, int64_t element) {
  const int64_t at = index_row < 0 ? element : index_at(job, index_row, element);
  return at < 0 || at >= job.wires_in_size ? nullptr
                                           : job.wires_in + (number * job.wires_in_size + at) * kLabelBytes;
}

SECINFER_INLINE uint8_t* wire_target(const GateJob& job, int number, int64_t element) {
  return job.wires_out + (number * job.elements + element) * kLabelBytes;
}

}  // namespace secinfer
