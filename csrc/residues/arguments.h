// Checks the arguments of secinfer::residue_gates, on either device.
#pragma once

#include "garbling/arguments.h"
#include "residues/job.h"

namespace secinfer {

class ResidueArguments : LayerArguments {
 public:
  // The gates and their functions are on the CPU, and all else is where the table is.
  ResidueArguments(const Optional& offsets, const Tensor& functions, const Tensor& gates,
                   const Tensor& round_keys, int64_t first_tweak, const Tensor& table, int64_t first,
                   int64_t elements, const Optional& index, const Optional& wires_in,
                   const Optional& residues_in, const Optional& wires_out, const Optional& residues_out)
      : LayerArguments(round_keys, first_tweak, table, first, elements, index, wires_in, wires_out),
        functions_(functions.numel()) {
    check_dense(gates, ScalarType::Int, "gates");
    check_dense(functions, ScalarType::Byte, "functions");
    STD_TORCH_CHECK(gates.is_cpu() && functions.is_cpu() && has_shape(gates, {kAny, 8}),
                    "gates must have eight columns, and be on the CPU with their functions");
    STD_TORCH_CHECK(within(first_tweak, (int64_t{1} << kColourShift) - job_.rows), "the tweaks have run out");
    residues_.gates = static_cast<const ResidueGate*>(gates.data_ptr());
    residues_.length = gates.size(0);
    residues_.functions = static_cast<const uint8_t*>(functions.data_ptr());
    // No modulus is 0, so that row starts with the Boolean offset.
    job_.offset = residues_.offsets = bytes(offsets, ScalarType::Byte, {kModuli, kLabelDigits}, "offsets");
    residues_.residues_in = bytes(residues_in, ScalarType::Byte, {kAny, kAny}, "residues_in");
    residues_.residues_in_size = residues_in ? residues_in->size(1) : 0;
    residues_.residues_out = bytes(residues_out, ScalarType::Byte, {kAny, elements}, "residues_out");
    residues_.layer = job_;
    check_gates(
        {length(wires_in), length(wires_out), length(residues_in), length(residues_out), length(index)});
  }

  const ResidueJob& job() const { return residues_; }

 private:
  static constexpr int64_t kMostWords = 1 << 16;

  struct Lengths {
    int64_t wires_in, wires_out, residues_in, residues_out, index;
  };

  bool reaches_only_its_own(const ResidueGate& gate, const LabelFormat& m, int key,
                            const Lengths& lengths) const {
    const bool boolean = m.prime == 2;
    switch (gate.kind) {
      case ResidueKind::kLoadWire:
        return boolean && within(gate.c, lengths.wires_in) && gate.d < lengths.index;
      case ResidueKind::kStoreWire:
        return boolean && within(gate.c, lengths.wires_out);
      case ResidueKind::kLoad:
        return within(gate.c, lengths.residues_in - m.digits + 1) && gate.d < lengths.index;
      case ResidueKind::kStore:
        return within(gate.c, lengths.residues_out - m.digits + 1);
      case ResidueKind::kAffine:
        return within(gate.c, m.prime) && within(gate.d, m.prime) && within(gate.e, m.prime);
      case ResidueKind::kAnd:
        return boolean;
      case ResidueKind::kKey:
        return true;
      case ResidueKind::kProject:
      case ResidueKind::kGarblerHalf:
      case ResidueKind::kEvaluatorHalf:
        return key != 0 && within(gate.c, functions_ - key + 1) &&
               (!boolean || gate.kind == ResidueKind::kProject);
    }
    return false;
  }

  void check_gates(const Lengths& lengths) {
    int64_t rows = 0;
    int key = 0;
    for (int64_t at = 0; at < residues_.length; ++at) {
      const ResidueGate& gate = residues_.gates[at];
      const LabelFormat& m = kLabelFormats.of[within(gate.modulus, kModuli) ? gate.modulus : 0];
      const auto [lowest, highest] = std::minmax({gate.target, gate.a, gate.b});
      STD_TORCH_CHECK(
          m.prime != 0 && lowest >= 0 && highest < kMostWords && reaches_only_its_own(gate, m, key, lengths),
          "gate ", at, " is invalid");
      residues_.words = std::max<int64_t>(residues_.words, highest + (m.prime == 2 ? kBlockWords : m.digits));
      if (gate.kind == ResidueKind::kKey) key = gate.modulus;
      rows += table_rows(gate, m, key);
    }
    STD_TORCH_CHECK(rows == job_.rows, "the gates take ", rows, " rows, and the table has ", job_.rows);
  }

  const int64_t functions_;
  ResidueJob residues_{};
};

// The op, for a device whose `kRun` carries out a job.
template <void (*kRun)(ResidueJob job, const Tensor& functions, const Tensor& table)>
struct ResidueOp {
  using Optional = std::optional<Tensor>;

  static void run(const Optional& offsets, const Tensor& functions, const Tensor& gates,
                  const Tensor& round_keys, int64_t first_tweak, const Tensor& table, int64_t first,
                  int64_t elements, const Optional& index, const Optional& wires_in,
                  const Optional& residues_in, const Optional& wires_out, const Optional& residues_out) {
    const ResidueArguments arguments(offsets, functions, gates, round_keys, first_tweak, table, first,
                                     elements, index, wires_in, residues_in, wires_out, residues_out);
    kRun(arguments.job(), functions, table);
  }
};

}  // namespace secinfer
