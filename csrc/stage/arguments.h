// Checks a stage's program against its buffers, on either device.
#pragma once

#include "ops/arguments.h"

namespace secinfer {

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
    return i.a >= (writes ? inputs_ : 0) && i.a < static_cast<int64_t>(buffer_rows_.size());
  }

  static constexpr int64_t kMostRegisterRows = 1 << 16;
  static constexpr int64_t kMostDraws = (uint64_t{1} << (64 - kDrawRowBits)) / kRowBlocks;
  const StageJob& job_;
  const std::vector<int64_t>& buffer_rows_;
  const int64_t inputs_, keys_, bits_;
  int64_t rows_ = 0;
};

// The checked arguments of secinfer::stage, and its results, which are still to be filled.
class StageCall {
 public:
  // `allocate(shape, type)` makes a tensor on the device of the keys. The program is always on the CPU.
  template <class Allocate>
  StageCall(const Tensor& program, const std::vector<Tensor>& inputs, const Tensor& round_keys, int64_t nonce,
            int64_t elements, int64_t word_bits, const std::vector<int64_t>& output_kinds,
            const Allocate& allocate)
      : word_bytes(word_bits / 8), units_(round_keys.dim() > 1 ? round_keys.size(0) : 1) {
    check_dense(program, ScalarType::Int, "program");
    check_dense(round_keys, ScalarType::Byte, "round_keys");
    STD_TORCH_CHECK(program.is_cpu() && program.dim() == 2 && program.size(1) == sizeof(Instruction) / 4,
                    "program has the wrong shape or device");
    STD_TORCH_CHECK(word_bits == 32 || word_bits == 64, "words have 32 or 64 bits");
    const int64_t tiles = divide_up(elements, kTileElements);
    STD_TORCH_CHECK(units_ > 0 && elements > 0 && tiles <= (int64_t{1} << kDrawRowBits) / word_bits,
                    "elements is out of range");
    row_bytes_ = divide_up(elements, word_bits) * word_bytes;
    job = {static_cast<const Instruction*>(program.data_ptr()),
           program.size(0),
           nullptr,
           static_cast<const uint8_t*>(round_keys.data_ptr()),
           round_keys.numel() / units_,
           static_cast<uint64_t>(nonce),
           elements,
           units_ * tiles,
           0};

    for (const Tensor& input : inputs) attach(input);
    const bool digests = !output_kinds.empty() && output_kinds.back() == 0;
    for (size_t at = 0; at < output_kinds.size() - digests; ++at) {
      const int64_t kind = output_kinds[at];
      STD_TORCH_CHECK(kind > 0 || kind == -32 || kind == -64, "an output is a count of rows, -32 or -64");
      attach(outputs.emplace_back(
          kind > 0 ? allocate({units_ * kind * row_bytes_}, ScalarType::Byte)
                   : allocate({units_ * elements}, kind == -32 ? ScalarType::Int : ScalarType::Long)));
    }
    if (digests)
      digest = static_cast<uint64_t*>(outputs.emplace_back(allocate({1}, ScalarType::Long)).data_ptr());
    job.buffers = buffers.data();
    job.register_rows = ProgramCheck(job, buffer_rows_, static_cast<int64_t>(inputs.size()),
                                     job.key_stride / kRoundKeyBytes, word_bits)
                            .register_rows();
  }

  const int64_t word_bytes;
  StageJob job{};
  std::vector<Buffer> buffers;
  std::vector<Tensor> outputs;
  uint64_t* digest = nullptr;  // the last output, if it is one

 private:
  void attach(const Tensor& tensor) {
    if (tensor.scalar_type() != ScalarType::Byte) {
      const int64_t element_bytes = check_ring(tensor, "a buffer");
      STD_TORCH_CHECK(tensor.numel() == units_ * job.elements,
                      "a buffer of words must have one for each element");
      buffers.push_back({tensor.data_ptr(), element_bytes, job.elements * element_bytes});
      buffer_rows_.push_back(0);
      return;
    }
    check_dense(tensor, ScalarType::Byte, "a buffer");
    const int64_t bytes = tensor.numel() / units_;
    STD_TORCH_CHECK(bytes % word_bytes == 0, "a buffer of rows must hold whole words");
    buffers.push_back({tensor.data_ptr(), 1, bytes});
    buffer_rows_.push_back(bytes / row_bytes_);
  }

  const int64_t units_;
  int64_t row_bytes_;
  std::vector<int64_t> buffer_rows_;  // in a unit
};

}  // namespace secinfer
