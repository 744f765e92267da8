// Garbles or evaluates gates on residues, sharing the table's tiles among the threads.
#include "ops/pages.h"
#include "ops/tensors.h"
#include "residues/arguments.h"

namespace secinfer {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param): a GPU's launch changes its copy
void run_on_threads(ResidueJob job, const Tensor& /*functions*/, const Tensor& /*table*/) {
  const GateJob& layer = job.layer;
  if (job.offsets) prefer_huge_pages(layer.table, layer.tiles * layer.rows * kTableRowBytes);
  const auto run = instruction_set().crypto.run_residues;
  constexpr int64_t kGateCycles = 256;
  in_parallel(layer.tiles, kGateCycles * (job.length + (job.offsets ? layer.rows : 0)), [&](Span tiles) {
    run(job, tiles, thread_scratch(job.words * kTableTile * int64_t{sizeof(uint16_t)}));
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def(
      "residue_gates(Tensor? offsets, Tensor functions, Tensor gates, Tensor round_keys, int first_tweak, "
      "Tensor(a!) table, int first, int elements, Tensor? index, Tensor? wires_in, Tensor? residues_in, "
      "Tensor(b!)? wires_out, Tensor(c!)? residues_out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("residue_gates", TORCH_BOX(&ResidueOp<run_on_threads>::run));
}

}  // namespace secinfer
