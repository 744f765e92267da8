// Checks the arguments of secinfer::garble and secinfer::evaluate, on either device.
#pragma once

#include "garbling/job.h"
#include "ops/arguments.h"

namespace secinfer {

// What gates of every kind share: the table, the tweaks, the Boolean wires and the index.
class LayerArguments {
 protected:
  using Optional = std::optional<Tensor>;

  LayerArguments(const Tensor& round_keys, int64_t first_tweak, const Tensor& table, int64_t first,
                 int64_t elements, const Optional& index, const Optional& wires_in, const Optional& wires_out)
      : table_(table) {
    STD_TORCH_CHECK(first >= 0 && first <= elements && first % kTableTile == 0, "first must start a tile");
    job_.round_keys = bytes(round_keys, ScalarType::Byte, {kRoundKeyBytes}, "round_keys");
    job_.first_tweak = first_tweak;
    job_.table = bytes(table, ScalarType::Long, {kAny, kAny, kTableTile, 2}, "table");
    job_.tiles = table.size(0);
    job_.rows = table.size(1);
    job_.first = first;
    job_.elements = elements;
    job_.wires_in = bytes(wires_in, ScalarType::Long, {kAny, kAny, 2}, "wires_in");
    job_.wires_in_size = wires_in ? wires_in->size(1) : 0;
    job_.wires_out = bytes(wires_out, ScalarType::Long, {kAny, elements, 2}, "wires_out");
    job_.index = reinterpret_cast<int32_t*>(bytes(index, ScalarType::Int, {kAny, elements}, "index"));
  }

  static constexpr int64_t kAny = -1;

  static bool has_shape(const Tensor& tensor, std::initializer_list<int64_t> shape) {
    if (tensor.dim() != static_cast<int64_t>(shape.size())) return false;
    int64_t axis = 0;
    for (const int64_t size : shape) {
      if (size != kAny && tensor.size(axis) != size) return false;
      ++axis;
    }
    return true;
  }

  static int64_t length(const Optional& tensor) { return tensor ? tensor->size(0) : 0; }

  static bool within(int64_t value, int64_t end) { return value >= 0 && value < end; }

  uint8_t* bytes(const Optional& tensor, ScalarType type, std::initializer_list<int64_t> shape,
                 const char* name) const {
    if (!tensor) return nullptr;
    STD_TORCH_CHECK(tensor->device() == table_.device() && tensor->is_contiguous(), name,
                    " must be contiguous, and on the table's device");
    STD_TORCH_CHECK(tensor->scalar_type() == type && has_shape(*tensor, shape), name,
                    " has the wrong dtype or shape");
    return static_cast<uint8_t*>(tensor->data_ptr());
  }

  const Tensor& table_;
  GateJob job_{};
};

class GateArguments : LayerArguments {
 public:
  // The gates are on the CPU, and all else is where the table is.
  GateArguments(const Tensor& gates, const Tensor& round_keys, const Optional& offset, int64_t first_tweak,
                const Tensor& table, int64_t first, int64_t elements, const Optional& index,
                const Optional& digits_in, const Optional& wires_in, const Optional& digits_out,
                const Optional& wires_out)
      : LayerArguments(round_keys, first_tweak, table, first, elements, index, wires_in, wires_out) {
    STD_TORCH_CHECK(gates.is_cpu() && gates.is_contiguous() && gates.scalar_type() == ScalarType::Int &&
                        has_shape(gates, {kAny, 4}),
                    "gates must be a contiguous int32 CPU tensor of four columns");
    job_.gates = static_cast<const Gate*>(gates.data_ptr());
    job_.length = gates.size(0);
    job_.offset = bytes(offset, ScalarType::Long, {kMostPlanes, 2}, "offset");
    job_.digits_in = digits(digits_in, job_.in_word_bytes, "digits_in");
    job_.digits_out = digits(digits_out, job_.out_word_bytes, "digits_out");
    check_gates(length(wires_in), length(wires_out), length(index));
  }

  const GateJob& job() const { return job_; }

 private:
  void* digits(const Optional& tensor, int64_t& word_bytes, const char* name) const {
    const bool wide = tensor && tensor->scalar_type() == ScalarType::Long;
    if (tensor) word_bytes = wide ? 8 : 4;
    return bytes(tensor, wide ? ScalarType::Long : ScalarType::Int, {kLabelDigits, job_.elements}, name);
  }

  void check_gates(int64_t wires_in, int64_t wires_out, int64_t index_rows) const {
    const auto reaches_only_its_own = [&](const Gate& gate) {
      switch (gate.kind) {
        case GateKind::kLoad:
          return within(gate.a, wires_in) && gate.b < index_rows;
        case GateKind::kStore:
          return within(gate.a, wires_out);
        case GateKind::kPublic:
          return within(gate.a, 32) && within(gate.b, index_rows);
        case GateKind::kXor:
        case GateKind::kNot:
        case GateKind::kAnd:
        case GateKind::kHash:
          return within(gate.a, kMostWires) && within(gate.b, kMostWires);
        case GateKind::kLoadLabel:
          return gate.b > 0 && gate.b <= 8 * job_.in_word_bytes;
        case GateKind::kStoreLabel:
          return gate.b > 0 && gate.b <= 8 * job_.out_word_bytes;
        case GateKind::kClearLabel:
        case GateKind::kPlane:
        case GateKind::kAdd:
        case GateKind::kSubtract:
          return within(gate.a, gate.b) && gate.b <= kMostPlanes;
      }
      return false;
    };
    int64_t rows = 0;
    for (int64_t at = 0; at < job_.length; ++at) {
      const Gate& gate = job_.gates[at];
      STD_TORCH_CHECK(within(gate.wire, kMostWires) && reaches_only_its_own(gate), "gate ", at,
                      " is invalid");
      rows += table_rows(gate);
    }
    STD_TORCH_CHECK(rows == job_.rows, "the gates take ", rows, " rows, and the table has ", job_.rows);
  }
};

// The two ops, for a device whose `kRun` carries out a job.
template <void (*kRun)(GateJob job, const Tensor& table)>
struct GarblingOps {
  using Optional = std::optional<Tensor>;

  static void evaluate(const Tensor& gates, const Tensor& round_keys, int64_t first_tweak,
                       const Tensor& table, int64_t first, int64_t elements, const Optional& index,
                       const Optional& digits_in, const Optional& wires_in, const Optional& digits_out,
                       const Optional& wires_out) {
    kRun(GateArguments(gates, round_keys, std::nullopt, first_tweak, table, first, elements, index, digits_in,
                       wires_in, digits_out, wires_out)
             .job(),
         table);
  }

  static void garble(const Tensor& offset, const Tensor& gates, const Tensor& round_keys, int64_t first_tweak,
                     const Tensor& table, int64_t first, int64_t elements, const Optional& index,
                     const Optional& digits_in, const Optional& wires_in, const Optional& digits_out,
                     const Optional& wires_out) {
    kRun(GateArguments(gates, round_keys, offset, first_tweak, table, first, elements, index, digits_in,
                       wires_in, digits_out, wires_out)
             .job(),
         table);
  }
};

}  // namespace secinfer
