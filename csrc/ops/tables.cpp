// Tabula's ops on torch's threads. Their wrappers in secinfer/ops/tables.py say what each does.
#include "ops/tensors.h"
#include "tables/ops.h"

// No item reads what another writes. A job has too many pointers for the compiler to check that as it runs.
#if defined(__clang__)
#define SECINFER_INDEPENDENT SECINFER_PRAGMA(clang loop vectorize(assume_safety))
#else
#define SECINFER_INDEPENDENT SECINFER_PRAGMA(GCC ivdep)
#endif

namespace secinfer {
namespace {

struct Threads {
  explicit Threads(const Tensor& /*first*/) {}

  static Tensor allocate(const std::vector<int64_t>& shape, ScalarType type) {
    return secinfer::allocate(shape, type);
  }

  template <class Element>
  static const Element* read(const Tensor& tensor) {
    return static_cast<const Element*>(tensor.data_ptr());
  }

  template <class Job>
  static void run(const Job& job, int64_t items, int64_t cycles) {
    in_parallel(items, cycles, [&](Span part) {
      const Job own = job;  // no store can reach this copy, so its fields stay in registers
      SECINFER_INDEPENDENT
      for (int64_t item = part.begin; item < part.end; ++item) own(item);
    });
  }
};

using Ops = TableOps<Threads>;

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def("pack_bits(Tensor words, int bits) -> Tensor");
  m.def("add_packed(Tensor words, Tensor packed, int bits) -> Tensor");
  m.def("truncate(Tensor shares, Tensor masks, int shift) -> Tensor");
  m.def("read_table(Tensor opened, Tensor tables, int bits) -> Tensor");
  m.def("double_table(Tensor tables, Tensor crossed, Tensor top_bits, int bits) -> Tensor");
  m.def("compare_digits(Tensor opened, Tensor tables, int low, int bits, bool one) -> (Tensor, Tensor)");
  m.def("sum_table(Tensor opened, Tensor tables, Tensor mirrored, int bits, bool one) -> (Tensor, Tensor)");
  m.def(
      "extend_window(Tensor opened, Tensor truncated, Tensor flipped, Tensor[] parts, int reading, int kept, "
      "int reach, int checked_bits, bool one) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  SECINFER_TABLE_OPS(m, Ops);
  m.impl("double_table", TORCH_BOX(&Ops::double_table));  // tables are made on the CPU
}

}  // namespace secinfer
