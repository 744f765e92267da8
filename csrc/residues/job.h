// What the ops on residues ask of the kernels, as plain data that either device can read.
#pragma once

#include "jobs.h"
#include "residues/moduli.h"

namespace secinfer {

// ---- Gates ----

// As secinfer.ops.residues.Gate, which says what each does.
enum class ResidueKind : int32_t {
  kLoadWire,
  kStoreWire,
  kLoad,
  kStore,
  kAffine,
  kAnd,
  kKey,
  kProject,
  kGarblerHalf,
  kEvaluatorHalf,
};

struct ResidueGate {
  ResidueKind kind;
  int32_t modulus, target, a, b, c, d, e;
};

// A tweak's number is its row's, with the colour of the hashed label and the block of the pad above it.
constexpr int kColourShift = 48;
constexpr int kBlockShift = 56;

struct ResidueJob {
  GateJob layer;  // the table, the tweaks, the Boolean wires and the index
  const ResidueGate* gates;
  int64_t length;
  int64_t words;  // of registers, for each element
  const uint8_t* functions;
  const uint8_t* offsets;  // [kModuli, kLabelDigits], or null for the evaluator

  const uint8_t* residues_in;  // [digits, residues_in_size]
  int64_t residues_in_size;
  uint8_t* residues_out;  // [digits, elements]
};

// `key` is the modulus of the last kKey.
SECINFER_INLINE int table_rows(const ResidueGate& gate, const LabelFormat& m, int key) {
  if (gate.kind > ResidueKind::kKey) return (key - 1) * m.rows;
  return gate.kind == ResidueKind::kAnd ? 2 : 0;
}

// Null where the index, which is public, points outside the input. That reads the label of a public zero.
SECINFER_INLINE const uint8_t* digit_source(const ResidueJob& job, int row, int index_row, int64_t element) {
  const int64_t at = index_row < 0 ? element : index_at(job.layer, index_row, element);
  return at < 0 || at >= job.residues_in_size ? nullptr : job.residues_in + row * job.residues_in_size + at;
}

// ---- Linear layers ----

// Weights are stored in panels of output channels, each with four entries of its row side by side.
constexpr int kDigitPanel = 16;
constexpr int kDigitQuad = 4;
constexpr int kDigitBlockRows = 48;

// A row is one output pixel of one digit.
struct DigitConvJob {
  Geometry geometry;
  int64_t prime;
  const uint8_t* input;
  const uint8_t* weights;  // [groups, panels, quads, kDigitPanel, kDigitQuad], each below the prime
  uint8_t* output;
  int64_t panels, quads;
};

}  // namespace secinfer
