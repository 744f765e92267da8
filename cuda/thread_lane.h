// A GPU thread's lane for garbling/program.h: one element.
#pragma once

#include "aes.h"
#include "garbling/gates.h"
#include "kernels/bits.h"

namespace secinfer {
namespace {

struct Block : Chunk {
  SECINFER_DEVICE Block operator^(const Block& b) const {
    return {{{words[0] ^ b.words[0], words[1] ^ b.words[1], words[2] ^ b.words[2], words[3] ^ b.words[3]}}};
  }
  SECINFER_DEVICE Block operator&(const Block& b) const {
    return {{{words[0] & b.words[0], words[1] & b.words[1], words[2] & b.words[2], words[3] & b.words[3]}}};
  }
  SECINFER_DEVICE Block operator~() const { return {{{~words[0], ~words[1], ~words[2], ~words[3]}}}; }
};

// Threads past the last element fill their tile of the table, as the CPU's lanes do, and touch nothing else.
class ThreadLane {
 public:
  using V = Block;
  static constexpr int kVectors = 1;
  using W = Wire<ThreadLane>;

  SECINFER_DEVICE ThreadLane(const GateJob& job, const Aes& aes, int64_t element)
      : job_(job),
        aes_(aes),
        element_(element),
        present_(element < job.elements),
        table_(table_column(job, element)) {}

  SECINFER_DEVICE void encrypt(V (&blocks)[1]) const { blocks[0] = {aes_.encrypt(blocks[0])}; }
  SECINFER_DEVICE static V colour(V block) { return filled(block.words[0] & 1); }

  SECINFER_DEVICE V tweak(uint64_t number, int /*v*/) const {
    const uint64_t low = element_, high = job_.first_tweak + number;
    return {{{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32), static_cast<uint32_t>(high),
              static_cast<uint32_t>(high >> 32)}}};
  }

  SECINFER_DEVICE V offset(int plane) const { return reinterpret_cast<const V*>(job_.offset)[plane]; }
  SECINFER_DEVICE V read(int64_t row, int /*v*/) const { return cell(row); }
  SECINFER_DEVICE void write(int64_t row, int /*v*/, V block) const { cell(row) = block; }

  SECINFER_DEVICE W load(int number, int index_row) const {
    const uint8_t* block = present_ ? wire_source(job_, number, index_row, element_) : nullptr;
    return block ? *reinterpret_cast<const W*>(block) : W{};
  }

  SECINFER_DEVICE void store(int number, const W& wire) const {
    if (present_) *reinterpret_cast<W*>(wire_target(job_, number, element_)) = wire;
  }

  SECINFER_DEVICE W public_bit(int index_row, int bit) const {
    return {{filled(present_ ? index_at(job_, index_row, element_) >> bit & 1 : 0)}};
  }

  SECINFER_DEVICE void load_label(W* label, int planes) const {
    job_.in_word_bytes == 4 ? load_digits<uint32_t>(label, planes) : load_digits<uint64_t>(label, planes);
  }

  SECINFER_DEVICE void store_label(const W* label, int planes) const {
    if (!present_) return;
    job_.out_word_bytes == 4 ? store_digits<uint32_t>(label, planes) : store_digits<uint64_t>(label, planes);
  }

 private:
  // Each square of as many digits as a word has bits gives one word of every plane.
  template <class Word>
  SECINFER_DEVICE void load_digits(W* label, int planes) const {
    constexpr int kSide = kWordBits<Word>;
    for (int square = 0; square < kLabelDigits / kSide; ++square) {
      Word words[kSide];
      SECINFER_DEVICE_UNROLL
      for (int d = 0; d < kSide; ++d) {
        words[d] = present_ ? static_cast<const Word*>(job_.digits_in)[position(square * kSide + d)] : 0;
      }
      transpose<Word, 1>(words, words);
      SECINFER_DEVICE_UNROLL
      for (int plane = 0; plane < kSide; ++plane) {
        if (plane >= planes) continue;
        SECINFER_DEVICE_UNROLL
        for (int i = 0; i < kSide / 32; ++i)
          label[plane].at[0].words[square * kSide / 32 + i] = words[plane] >> 32 * i;
      }
    }
  }

  template <class Word>
  SECINFER_DEVICE void store_digits(const W* label, int planes) const {
    constexpr int kSide = kWordBits<Word>;
    for (int square = 0; square < kLabelDigits / kSide; ++square) {
      Word words[kSide] = {};
      SECINFER_DEVICE_UNROLL
      for (int plane = 0; plane < kSide; ++plane) {
        if (plane >= planes) continue;
        SECINFER_DEVICE_UNROLL
        for (int i = 0; i < kSide / 32; ++i)
          words[plane] |= Word{label[plane].at[0].words[square * kSide / 32 + i]} << 32 * i;
      }
      transpose<Word, 1>(words, words);
      SECINFER_DEVICE_UNROLL
      for (int d = 0; d < kSide; ++d)
        static_cast<Word*>(job_.digits_out)[position(square * kSide + d)] = words[d];
    }
  }

  SECINFER_DEVICE static V filled(uint32_t bit) { return {{{0 - bit, 0 - bit, 0 - bit, 0 - bit}}}; }
  SECINFER_DEVICE int64_t position(int digit) const { return digit * job_.elements + element_; }
  SECINFER_DEVICE V& cell(int64_t row) const { return *reinterpret_cast<V*>(table_ + row * kTableRowBytes); }

  const GateJob& job_;
  const Aes& aes_;
  const int64_t element_;
  const bool present_;
  uint8_t* const table_;
};

inline void check_alignment(const GateJob& job) {
  check_key_alignment(job.round_keys);
  for (const void* blocks :
       std::initializer_list<const void*>{job.offset, job.wires_in, job.wires_out, job.table}) {
    STD_TORCH_CHECK(is_aligned(blocks), "labels must be aligned");
  }
}

}  // namespace
}  // namespace secinfer
