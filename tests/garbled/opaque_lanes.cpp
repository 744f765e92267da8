// Instantiates every gate over labels that offer ^, & and ~ and nothing else. So this compiles only if no
// label, pad or offset decides a branch or an address.
#include "opaque_lanes.h"

#include "garbling/program.h"

namespace secinfer {

namespace {

struct OpaqueLanes : OpaqueBlocks<OpaqueLanes> {
  static W public_bit(int index_row, int bit);
  static void load_label(W* label, int planes);
  static void store_label(const W* label, int planes);
};

}  // namespace

void run_both_sides(const GateJob& job) {
  run_gates<Garbler>(job, OpaqueLanes{});
  run_gates<Evaluator>(job, OpaqueLanes{});
}

}  // namespace secinfer
