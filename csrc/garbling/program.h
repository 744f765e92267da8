// Runs a list of gates for one set of lanes, on either side and either device.
//
// Beyond what gates.h asks, `Lanes` moves labels between the job's tensors and the registers:
//   load(number, index_row), store(number, wire)          Boolean labels
//   public_bit(index_row, bit)                            all ones where that bit of the index is set
//   load_label(label, planes), store_label(label, planes)   arithmetic labels, as digits in the tensors
#pragma once

#include "garbling/gates.h"

namespace secinfer {
namespace {

template <template <class> class Role, class Lanes>
SECINFER_INLINE void run_gates(const GateJob& job, const Lanes& lanes) {
  using Side = Role<Lanes>;
  Wire<Lanes> wires[kMostWires], label[kMostPlanes];
  int64_t row = 0;
  for (const Gate* gate = job.gates; gate < job.gates + job.length; ++gate) {
    Wire<Lanes>& wire = wires[gate->wire];
    const int a = gate->a, b = gate->b;
    switch (gate->kind) {
      case GateKind::kLoad:
        wire = lanes.load(a, b);
        break;
      case GateKind::kStore:
        lanes.store(a, wire);
        break;
      case GateKind::kPublic:
        wire = lanes.public_bit(b, a);
        SECINFER_EACH_VECTOR(v) wire.at[v] = Side::constant(lanes, wire.at[v]);
        break;
      case GateKind::kXor:
        SECINFER_EACH_VECTOR(v) wire.at[v] = wires[a].at[v] ^ wires[b].at[v];
        break;
      case GateKind::kNot:
        SECINFER_EACH_VECTOR(v) wire.at[v] = Side::invert(lanes, wires[a].at[v]);
        break;
      case GateKind::kAnd:
        wire = Side::conjoin(lanes, row, wires[a], wires[b]);
        break;
      case GateKind::kHash:
        wire = Hash(lanes, wires[a])(row);
        break;
      case GateKind::kLoadLabel:
        lanes.load_label(label, b);
        break;
      case GateKind::kClearLabel:
        for (int plane = 0; plane < b; ++plane) label[plane] = {};
        break;
      case GateKind::kStoreLabel:
        lanes.store_label(label, b);
        break;
      case GateKind::kPlane:
        wire = label[a];
        break;
      case GateKind::kAdd:
        Side::template accumulate<false>(lanes, row, wire, label + a, b - a);
        break;
      case GateKind::kSubtract:
        Side::template accumulate<true>(lanes, row, wire, label + a, b - a);
        break;
    }
    row += table_rows(*gate);
  }
}

}  // namespace
}  // namespace secinfer
