// Runs a list of gates on residues for one set of lanes, on either side and either device.
//
// Beyond what gates.h asks, `Lanes` holds the registers, and moves labels between them and the job's tensors:
//   label(word)                                  the `Label` whose digits start there
//   wire(word), set_wire(word, wire)             a Boolean label, in kBlockWords words
//   load(number, index_row), store(number, wire)
//   load_digits(row, index_row, count, label), store_digits(row, count, label)
#pragma once

#include "residues/gates.h"

namespace secinfer {
namespace {

// In a linear layer, a Boolean label is a label modulo 2 like any other, with a digit for each bit.
template <class Lanes>
SECINFER_INLINE Wire<Lanes> load_bits(const Lanes& lanes, int row, int index_row) {
  typename Lanes::D words[kBlockWords] = {}, bits[16];
  for (int word = 0; word < kBlockWords; ++word) {
    lanes.load_digits(row + 16 * word, index_row, 16, bits);
    for (int bit = 15; bit >= 0; --bit) words[word] = words[word] + words[word] + bits[bit];
  }
  return Lanes::to_wire(words);
}

template <class Lanes>
SECINFER_INLINE void store_bits(const Lanes& lanes, int row, const Wire<Lanes>& wire) {
  typename Lanes::D words[kBlockWords], bits[16];
  Lanes::to_words(wire, words);
  for (int word = 0; word < kBlockWords; ++word) {
    for (int bit = 0; bit < 16; ++bit)
      bits[bit] = Lanes::least(words[word] & Lanes::all(1 << bit), Lanes::all(1));
    lanes.store_digits(row + 16 * word, 16, bits);
  }
}

template <class Side, class Lanes>
SECINFER_INLINE void run_boolean_gate(const ResidueJob& job, const ResidueGate& gate, int64_t row, Side& side,
                                      const Lanes& lanes) {
  Wire<Lanes> wire{};
  switch (gate.kind) {
    case ResidueKind::kStoreWire:
      return lanes.store(gate.c, lanes.wire(gate.a));
    case ResidueKind::kStore:
      return store_bits(lanes, gate.c, lanes.wire(gate.a));
    case ResidueKind::kKey:
      return side.set_key(lanes.wire(gate.a));
    case ResidueKind::kLoadWire:
      return lanes.set_wire(gate.target, lanes.load(gate.c, gate.d));
    case ResidueKind::kLoad:
      return lanes.set_wire(gate.target, load_bits(lanes, gate.c, gate.d));
    case ResidueKind::kAnd:
      return lanes.set_wire(gate.target, Side::conjoin(lanes, row, lanes.wire(gate.a), lanes.wire(gate.b)));
    case ResidueKind::kAffine:
      if (gate.c != 0) wire = lanes.wire(gate.a);
      if (gate.d != 0) wire = Hashing<Lanes>::exclusive_or(wire, lanes.wire(gate.b));
      if (gate.e != 0) {
        SECINFER_EACH_VECTOR(v) wire.at[v] = Side::invert(lanes, wire.at[v]);
      }
      return lanes.set_wire(gate.target, wire);
    default:
      return lanes.set_wire(gate.target, side.project(row, job.functions + gate.c));
  }
}

template <class Side, class Lanes>
SECINFER_INLINE void run_odd_gate(const ResidueJob& job, const ResidueGate& gate, int64_t row, Side& side,
                                  const Lanes& lanes) {
  const LabelFormat& m = lanes.modulus(gate.modulus);
  const auto target = lanes.label(gate.target), a = lanes.label(gate.a), b = lanes.label(gate.b);
  switch (gate.kind) {
    case ResidueKind::kLoad:
      return lanes.load_digits(gate.c, gate.d, m.digits, target);
    case ResidueKind::kStore:
      return lanes.store_digits(gate.c, m.digits, a);
    case ResidueKind::kKey:
      return side.set_key(m, a);
    case ResidueKind::kAffine: {
      const Digits<Lanes> digits(m);
      const auto of_a = Lanes::all(gate.c), of_b = Lanes::all(gate.d);
      for (int i = 0, count = m.digits, prime = m.prime, constant = gate.e; i < count; ++i) {
        target[i] = digits.reduce(of_a * a[i] + of_b * b[i] + side.shift(prime, constant, i));
      }
      return;
    }
    default:
      return side.project(gate.kind, row, job.functions + gate.c, m, a, b, target);
  }
}

template <template <class> class Role, class Lanes>
SECINFER_INLINE void run_residue_gates(const ResidueJob& job, const Lanes& lanes) {
  Role<Lanes> side(lanes);
  int64_t row = 0;
  int key = 0;
  for (const ResidueGate* gate = job.gates; gate < job.gates + job.length; ++gate) {
    if (gate->kind == ResidueKind::kKey) key = gate->modulus;
    gate->modulus == 2 ? run_boolean_gate(job, *gate, row, side, lanes)
                       : run_odd_gate(job, *gate, row, side, lanes);
    row += table_rows(*gate, lanes.modulus(gate->modulus), key);
  }
}

}  // namespace
}  // namespace secinfer
