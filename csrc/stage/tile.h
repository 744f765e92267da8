// A stage's instructions on one tile, for the CPU and for CUDA. A stage is all that a party computes between
// two messages. Only the program and the element count, which are public, decide a branch or an address.
//
// `Runner` derives from `StageTile`, and moves rows between the registers and the outside:
//   load(words, registers), store(registers, words)     a word for each element, of either width
//   read(instruction, registers), write(instruction, registers)     rows of a buffer
//   draw(instruction, registers), digest(instruction, registers)     rows of a keystream
#pragma once

#include "kernels/bits.h"

namespace secinfer {
namespace {

// It works on kOwned vectors of each row, from `registers` on: all of them on the CPU, one in a GPU thread.
template <class Runner, class Ring, int kOwned>
class StageTile {
  using Word = typename Ring::Word;
  using V = typename Ring::V;

 public:
  SECINFER_INLINE void run() {
    for (const Instruction *i = job_.instructions, *end = i + job_.length; i != end; ++i) execute(*i);
  }

 protected:
  static constexpr int kBits = kWordBits<Word>;
  static constexpr int kRowVectors = kRowBytes / sizeof(V);
  static constexpr int64_t kRowLanes = kRowBytes / sizeof(Word);

  // The last tile uses only as many lanes of each row as it needs, so small layers send short messages.
  SECINFER_INLINE StageTile(const StageJob& job, int64_t number, V* registers)
      : job_(job),
        registers_(registers),
        all_lanes_((job.elements + kBits - 1) / kBits),
        unit_(number / ((all_lanes_ + kRowLanes - 1) / kRowLanes)),
        tile_(number % ((all_lanes_ + kRowLanes - 1) / kRowLanes)),
        elements_((tile_ + 1) * kTileElements <= job.elements ? kTileElements : job.elements % kTileElements),
        lanes_((elements_ + kBits - 1) / kBits) {}

  // A buffer of rows is a series of segments, and a segment holds each tile's rows together.
  SECINFER_INLINE Word* rows(const Instruction& i) const {
    return static_cast<Word*>(buffer(i)) + i.c * all_lanes_ + tile_ * kRowLanes * i.d + i.e * lanes_;
  }

  SECINFER_INLINE Stream stream(const Instruction& i) const {
    return {job_.round_keys + unit_ * job_.key_stride + int64_t{i.a} * kRoundKeyBytes, job_.nonce};
  }

  SECINFER_INLINE uint64_t first_drawn_row(const Instruction& i) const {
    return (static_cast<uint64_t>(i.c) << kDrawRowBits) + tile_ * i.b;
  }

  const StageJob& job_;
  V* const registers_;
  const int64_t all_lanes_, unit_, tile_, elements_, lanes_;

 private:
  SECINFER_INLINE void execute(const Instruction& i) {
    Runner& runner = static_cast<Runner&>(*this);
    V* const out = at(i.target);
    switch (i.opcode) {
      case Opcode::kLoad:
        return wide(i) ? runner.load(words<uint64_t>(i), out) : runner.load(words<uint32_t>(i), out);
      case Opcode::kStore:
        return wide(i) ? runner.store(out, words<uint64_t>(i)) : runner.store(out, words<uint32_t>(i));
      case Opcode::kRead:
        return runner.read(i, out);
      case Opcode::kWrite:
        return runner.write(i, out);
      case Opcode::kRandom:
        return runner.draw(i, out);
      case Opcode::kDigest:
        return runner.digest(i, out);
      case Opcode::kClear:
        for (int n = 0; n < i.b * kOwned; ++n) out[owned(n)] = V{};
        return;
      case Opcode::kPack:
        return pack<Word, kRowVectors, kOwned>(at(i.a), i.b, out);
      case Opcode::kUnpack:
        return unpack<Word, kRowVectors, kOwned>(at(i.a), i.b, out);
      case Opcode::kTranspose:
        for (int v = 0; v < kOwned; ++v) transpose<Word, kRowVectors>(at(i.a) + v, out + v);
        return;
      case Opcode::kSpread:
        return spread<Word, kRowVectors, kOwned>(at(i.a), out);
      case Opcode::kAffine:
        return affine(at(i.a), constant(i.c, i.d), constant(i.e, i.f), out);
      case Opcode::kField:
        return field(at(i.a), i.c, low_bits<Word>(i.b), out);
      case Opcode::kAdd:
        return each<kBits, Opcode::kAdd>(i);
      case Opcode::kSubtract:
        return each<kBits, Opcode::kSubtract>(i);
      case Opcode::kMultiply:
        return each<kBits, Opcode::kMultiply>(i);
      case Opcode::kMultiplyAdd:
        return each<kBits, Opcode::kMultiplyAdd>(i);
      case Opcode::kCopy:
        return each<1, Opcode::kCopy>(i);
      case Opcode::kNot:
        return each<1, Opcode::kNot>(i);
      case Opcode::kXor:
        return each<1, Opcode::kXor>(i);
      case Opcode::kAnd:
        return each<1, Opcode::kAnd>(i);
      case Opcode::kXorAnd:
        return each<1, Opcode::kXorAnd>(i);
    }
  }

  SECINFER_INLINE V* at(int64_t row) const { return registers_ + row * kRowVectors; }

  // Where a register's nth owned vector lies.
  static SECINFER_INLINE int owned(int n) {
    return kOwned == kRowVectors ? n : n / kOwned * kRowVectors + n % kOwned;
  }

  static SECINFER_INLINE Word constant(uint32_t low, uint32_t high) {
    return static_cast<Word>(uint64_t{high} << 32 | low);
  }

  template <int kRows, Opcode kOpcode>
  SECINFER_INLINE void each(const Instruction& i) const {
    V* out = at(i.target);
    const V *a = at(i.a), *b = at(i.b), *c = at(i.c);
    SECINFER_UNROLL_BY(8)
    for (int n = 0; n < kRows * kOwned; ++n) {
      const int v = owned(n);
      if constexpr (kOpcode == Opcode::kAdd) out[v] = a[v] + b[v];
      if constexpr (kOpcode == Opcode::kSubtract) out[v] = a[v] - b[v];
      if constexpr (kOpcode == Opcode::kMultiply) out[v] = a[v] * b[v];
      if constexpr (kOpcode == Opcode::kMultiplyAdd) out[v] = a[v] + b[v] * c[v];
      if constexpr (kOpcode == Opcode::kCopy) out[v] = a[v];
      if constexpr (kOpcode == Opcode::kNot) out[v] = ~a[v];
      if constexpr (kOpcode == Opcode::kXor) out[v] = a[v] ^ b[v];
      if constexpr (kOpcode == Opcode::kAnd) out[v] = a[v] & b[v];
      if constexpr (kOpcode == Opcode::kXorAnd) out[v] = a[v] ^ (b[v] & c[v]);
    }
  }

  static SECINFER_INLINE void affine(const V* in, Word factor, Word offset, V* out) {
    SECINFER_UNROLL_BY(4)
    for (int n = 0; n < kBits * kOwned; ++n) out[owned(n)] = in[owned(n)] * factor + offset;
  }

  static SECINFER_INLINE void field(const V* in, int shift, Word mask, V* out) {
    SECINFER_UNROLL_BY(4)
    for (int n = 0; n < kBits * kOwned; ++n) out[owned(n)] = (in[owned(n)] >> shift) & mask;
  }

  SECINFER_INLINE bool wide(const Instruction& i) const { return job_.buffers[i.a].element_bytes == 8; }

  SECINFER_INLINE void* buffer(const Instruction& i) const {
    return static_cast<uint8_t*>(job_.buffers[i.a].data) + unit_ * job_.buffers[i.a].stride;
  }

  template <class Stored>
  SECINFER_INLINE Stored* words(const Instruction& i) const {
    return static_cast<Stored*>(buffer(i)) + tile_ * kTileElements;
  }
};

}  // namespace
}  // namespace secinfer
