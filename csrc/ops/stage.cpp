// Checks a stage's program against its buffers, and shares the tiles among the threads.
#include <atomic>

#include "ops/field.h"
#include "ops/tensors.h"

namespace secinfer {
namespace {

// Proves that no instruction reaches outside a buffer, and finds how many rows of registers they use.
class ProgramCheck {
 public:
  ProgramCheck(const StageJob& job, const std::vector<int64_t>& buffer_rows, int64_t inputs, int64_t keys,
               int64_t word_bits)
      : job_(job), buffer_rows_(buffer_rows), inputs_(inputs), keys_(keys), bits_(word_bits) {}

  int64_t register_rows() {
    for (int64_t at = 0; at < job_.length; ++at) {
      STD_TORCH_CHECK(valid(job_.instructions[at]), "instruction ", at, " of the stage is invalid");
    }
    return rows_;
  }

 private:
  bool valid(const Instruction& i) {
    switch (i.opcode) {
      case Opcode::kLoad:
      case Opcode::kStore:
        return uses(i.target, bits_) && has_buffer(i) && job_.buffers[i.a].element_bytes > 1;
      case Opcode::kRead:
      case Opcode::kWrite:
        return uses(i.target, i.b) && has_buffer(i) && i.c >= 0 && i.e >= 0 && int64_t{i.e} + i.b <= i.d &&
               int64_t{i.c} + i.d <= buffer_rows_[i.a];
      case Opcode::kRandom:
      case Opcode::kDigest:
        return uses(i.target, i.b) && i.a >= 0 && i.a < keys_ && i.c >= 0 && i.c < kMostDraws;
      case Opcode::kClear:
        return uses(i.target, i.b);
      case Opcode::kPack:
        return uses(i.target, i.b) && uses(i.a, bits_);
      case Opcode::kUnpack:
        return uses(i.target, bits_) && uses(i.a, i.b);
      case Opcode::kSpread:
        return uses(i.target, bits_) && uses(i.a, 1);
      case Opcode::kField:
        return uses(i.target, bits_) && uses(i.a, bits_) && i.b > 0 && i.b <= bits_ && i.c >= 0 &&
               i.c < bits_;
      case Opcode::kTranspose:
      case Opcode::kAffine:
        return uses(i.target, bits_) && uses(i.a, bits_);
      case Opcode::kAdd:
      case Opcode::kSubtract:
      case Opcode::kMultiply:
      case Opcode::kMultiplyAdd:
        return uses(i.target, bits_) && uses(i.a, bits_) && uses(i.b, bits_) && uses(i.c, bits_);
      case Opcode::kCopy:
      case Opcode::kNot:
      case Opcode::kXor:
      case Opcode::kAnd:
      case Opcode::kXorAnd:
        return uses(i.target, 1) && uses(i.a, 1) && uses(i.b, 1) && uses(i.c, 1);
    }
    return false;
  }

  bool uses(int64_t first, int64_t rows) {
    rows_ = std::max(rows_, first + rows);
    return first >= 0 && first < kMostRegisterRows && rows > 0 && rows <= bits_;
  }

  bool has_buffer(const Instruction& i) const {
    const bool writes = i.opcode == Opcode::kStore || i.opcode == Opcode::kWrite;
    return i.a >= (writes ? inputs_ : 0) && i.a < static_cast<int64_t>(job_.buffers.size());
  }

  static constexpr int64_t kMostRegisterRows = 1 << 16;
  static constexpr int64_t kMostDraws = (uint64_t{1} << (64 - kDrawRowBits)) / kRowBlocks;
  const StageJob& job_;
  const std::vector<int64_t>& buffer_rows_;
  const int64_t inputs_, keys_, bits_;
  int64_t rows_ = 0;
};

// Returns how many rows a unit has in the buffer.
int64_t attach(StageJob& job, const Tensor& tensor, int64_t units, int64_t word_bytes) {
  if (tensor.scalar_type() != ScalarType::Byte) {
    const int64_t element_bytes = check_ring(tensor, "a buffer");
    STD_TORCH_CHECK(tensor.numel() == units * job.elements,
                    "a buffer of words must have one for each element");
    job.buffers.push_back({tensor.data_ptr(), element_bytes, job.elements * element_bytes});
    return 0;
  }
  check_dense(tensor, ScalarType::Byte, "a buffer");
  const int64_t bytes = tensor.numel() / units;
  STD_TORCH_CHECK(bytes % word_bytes == 0, "a buffer of rows must hold whole words");
  job.buffers.push_back({tensor.data_ptr(), 1, bytes});
  return bytes / (divide_up(job.elements, 8 * word_bytes) * word_bytes);
}

std::vector<Tensor> stage(const Tensor& program, const std::vector<Tensor>& inputs, const Tensor& round_keys,
                          int64_t nonce, int64_t elements, int64_t word_bits,
                          const std::vector<int64_t>& output_kinds) {
  check_dense(program, ScalarType::Int, "program");
  check_dense(round_keys, ScalarType::Byte, "round_keys");
  STD_TORCH_CHECK(program.dim() == 2 && program.size(1) == sizeof(Instruction) / 4,
                  "program has the wrong shape");
  STD_TORCH_CHECK(word_bits == 32 || word_bits == 64, "words have 32 or 64 bits");
  const int64_t units = round_keys.dim() > 1 ? round_keys.size(0) : 1,
                tiles = divide_up(elements, kTileElements);
  STD_TORCH_CHECK(units > 0 && elements > 0 && tiles <= (int64_t{1} << kDrawRowBits) / word_bits,
                  "elements is out of range");
  const int64_t word_bytes = word_bits / 8, row_bytes = divide_up(elements, word_bits) * word_bytes;

  const InstructionSet& set = instruction_set();
  StageJob job{static_cast<const Instruction*>(program.data_ptr()),
               program.size(0),
               {},
               static_cast<const uint8_t*>(round_keys.data_ptr()),
               round_keys.numel() / units,
               static_cast<uint64_t>(nonce),
               elements,
               set.crypto.keystream,
               set.crypto.carryless_dot};
  std::vector<int64_t> buffer_rows;
  buffer_rows.reserve(inputs.size() + output_kinds.size());
  for (const Tensor& input : inputs) buffer_rows.push_back(attach(job, input, units, word_bytes));
  const bool digests = !output_kinds.empty() && output_kinds.back() == 0;
  std::vector<Tensor> outputs;
  for (size_t at = 0; at < output_kinds.size() - digests; ++at) {
    const int64_t kind = output_kinds[at];
    STD_TORCH_CHECK(kind > 0 || kind == -32 || kind == -64, "an output is a count of rows, -32 or -64");
    outputs.push_back(kind > 0
                          ? allocate({units * kind * row_bytes}, ScalarType::Byte)
                          : allocate({units * elements}, kind == -32 ? ScalarType::Int : ScalarType::Long));
    buffer_rows.push_back(attach(job, outputs.back(), units, word_bytes));
  }
  const int64_t register_rows = ProgramCheck(job, buffer_rows, static_cast<int64_t>(inputs.size()),
                                             job.key_stride / kRoundKeyBytes, word_bits)
                                    .register_rows();

  const RingKernels& kernels = set.ring(word_bytes);
  std::atomic<uint64_t> digest = 0;
  in_parallel(units * tiles, 30 * job.length, [&](Span part) {
    StageScratch scratch{thread_scratch(register_rows * kRowBytes), {}};
    kernels.run_stage(job, part, scratch);
    digest ^= reduce(scratch.digest);
  });
  if (digests)
    *static_cast<uint64_t*>(outputs.emplace_back(allocate({1}, ScalarType::Long)).data_ptr()) = digest;
  return outputs;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("stage", TORCH_BOX(&stage));
}

}  // namespace secinfer
