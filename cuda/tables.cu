// Tabula's ops, with a thread for each item.
#include <platform/device.h>

#include "items.h"
#include "tables/ops.h"

namespace secinfer {
namespace {

template <class Job>
struct Items {
  Job job;
  int64_t count;
};

template <class Job>
SECINFER_KERNEL run_table_items(const Items<Job> items) {
  for_each_item(items.count, items.job);
}

struct Gpu : Device {
  using Device::Device;

  template <class Job>
  void run(const Job& job, int64_t items, int64_t /*cycles*/) const {
    launch(run_table_items<Job>, Grid::over(items), {job, items});
  }
};

using Ops = TableOps<Gpu>;

}  // namespace

SECINFER_DEVICE_OPS(m) {
  SECINFER_TABLE_OPS(m, Ops);
}

}  // namespace secinfer
