// Shares a stage's tiles among the threads.
#include <atomic>

#include "ops/field.h"
#include "ops/tensors.h"
#include "stage/arguments.h"

namespace secinfer {
namespace {

std::vector<Tensor> stage(const Tensor& program, const std::vector<Tensor>& inputs, const Tensor& round_keys,
                          int64_t nonce, int64_t elements, int64_t word_bits,
                          const std::vector<int64_t>& output_kinds) {
  StageCall call(program, inputs, round_keys, nonce, elements, word_bits, output_kinds, allocate);
  const StageJob& job = call.job;
  const InstructionSet& set = instruction_set();
  std::atomic<uint64_t> digest = 0;
  in_parallel(job.tiles, 70 * job.length, [&](Span part) {
    StageScratch scratch{
        set.crypto.keystream, set.crypto.carryless_dot, thread_scratch(job.register_rows * kRowBytes), {}};
    set.ring(call.word_bytes).run_stage(job, part, scratch);
    digest ^= reduce(scratch.digest);
  });
  if (call.digest) *call.digest = digest;
  return std::move(call.outputs);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("stage", TORCH_BOX(&stage));
}

}  // namespace secinfer
