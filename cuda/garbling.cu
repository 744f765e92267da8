// Garbles or evaluates a list of gates with one thread for each element. The gates themselves are the CPU's.
#include <platform/device.h>

#include "garbling/arguments.h"
#include "garbling/program.h"
#include "thread_lane.h"

namespace secinfer {
namespace {

template <template <class> class Role>
SECINFER_KERNEL run_garbled(const GateJob job) {
  const Aes aes(load_aes_table(), job.round_keys);
  for_each_item(job.tiles * kTableTile,
                [&](int64_t item) { run_gates<Role>(job, ThreadLane(job, aes, job.first + item)); });
}

void launch(GateJob job, const Tensor& table) {
  check_alignment(job);
  const Device device(table);
  job.gates = device.upload(job.gates, job.length);
  device.launch(job.offset ? run_garbled<Garbler> : run_garbled<Evaluator>,
                Grid::over(job.tiles * kTableTile, sizeof(AesTable)), job);
}

using Ops = GarblingOps<launch>;

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("garble", TORCH_BOX(&Ops::garble));
  m.impl("evaluate", TORCH_BOX(&Ops::evaluate));
}

}  // namespace secinfer
