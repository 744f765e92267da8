// Garbles or evaluates a list of gates, sharing the table's tiles among the threads.
#include "garbling/arguments.h"
#include "ops/pages.h"
#include "ops/tensors.h"

namespace secinfer {
namespace {

void run_on_threads(GateJob job, const Tensor& /*table*/) {
  if (job.offset) prefer_huge_pages(job.table, job.tiles * job.rows * kTableRowBytes);
  if (job.first == 0) prefer_huge_pages(job.digits_out, kLabelDigits * job.elements * job.out_word_bytes);
  const auto run = instruction_set().crypto.run_garbled;
  constexpr int64_t kRowCycles = 64;
  in_parallel(job.tiles, kRowCycles * (job.rows + job.length), [&](Span tiles) { run(job, tiles); });
}

using Ops = GarblingOps<run_on_threads>;

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def(
      "garble(Tensor offset, Tensor gates, Tensor round_keys, int first_tweak, Tensor(a!) table, int first, "
      "int elements, Tensor? index, Tensor? digits_in, Tensor? wires_in, Tensor(b!)? digits_out, "
      "Tensor(c!)? wires_out) -> ()");
  m.def(
      "evaluate(Tensor gates, Tensor round_keys, int first_tweak, Tensor table, int first, int elements, "
      "Tensor? index, Tensor? digits_in, Tensor? wires_in, Tensor(a!)? digits_out, Tensor(b!)? wires_out) -> "
      "()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("garble", TORCH_BOX(&Ops::garble));
  m.impl("evaluate", TORCH_BOX(&Ops::evaluate));
}

}  // namespace secinfer
